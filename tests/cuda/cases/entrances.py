"""A bug for each way into CUDA, and legal programs that rely on one being seen.

Most bugs are races, because redzones show an overrun even if its launch is not seen.
"""

import ctypes
import os
from ctypes import byref, c_void_p
from pathlib import Path

import routekit
import torch
from routekit import driver, launch_arguments, library, runtime, words
from support import kit
from support.cases import faulty, legal, unchecked
from support.kit import ramp, stream, zeros

DEVICES = ["cuda"]

N = 64
BYTES = 4 * N
DEFAULT_KIND = 4  # cudaMemcpyDefault

# Each case loads only the libraries that it is about.
kit.build_imagekit()
routekit.build()


def busy_tensors(fixed=True):
    """An output that a side stream is still writing, an input, and the stream that the next use is given."""
    x, side = ramp(N), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        out = zeros(N)
    return out, x, side.cuda_stream if fixed else 0


def assert_copied(out, x, fixed=True):
    torch.cuda.synchronize()
    assert not fixed or torch.equal(out, x)


def entry_point(name, version=12000, flags=0):
    address = c_void_p()
    assert not runtime().cudaGetDriverEntryPointByVersion(name, byref(address), version, c_void_p(flags), None)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address.value)


def new_stream():
    """One that does not wait for the default stream."""
    return torch.cuda.Stream().cuda_stream


# ---- Launches


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def static_runtime(fixed):
    out, x, chosen = busy_tensors(fixed)
    library("static").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros", "/second.so")
def second_shared_runtime(fixed):
    out, x, chosen = busy_tensors(fixed)
    library("second").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def beside_a_vendored_runtime_that_is_not_used(fixed):
    library("vendored")
    out, x, chosen = busy_tensors(fixed)
    driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy_kernel writes ... in the default stream, and does not wait for aten::zeros")
def beside_torchvision(fixed):
    import torchvision  # noqa: F401

    out, x, chosen = busy_tensors(fixed)
    kit.imagekit().copy(x.data_ptr(), out.data_ptr(), N, chosen)  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("use-after-free", "float32[64] tensor was freed while copy_kernel may still be using it")
def early_free_beside_torchvision(fixed):
    import torchvision  # noqa: F401

    out, x, side = zeros(N), ramp(N), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    kit.imagekit().copy(x.data_ptr(), out.data_ptr(), N, side.cuda_stream)
    if fixed:
        x.record_stream(side)
    del x  # CULPRIT
    zeros(N)
    assert_copied(out, ramp(N), fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def address_found_by_a_constructor(fixed):
    out, x, chosen = busy_tensors(fixed)
    library("driver").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def library_loaded_by_native_code(fixed):
    out, x, chosen = busy_tensors(fixed)
    plugin = bytes(routekit.build() / "plugin.so")
    library("driver").copy_by_plugin(*words(routekit.function(), out, x, N, chosen, plugin))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def entry_point_by_version(fixed):
    out, x, chosen = busy_tensors(fixed)
    entry_point(b"cuLaunchKernel")(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the per-thread stream, and does not wait for aten::zeros")
def entry_point_for_the_per_thread_stream(fixed):
    out, x, chosen = busy_tensors(fixed)
    address = c_void_p()
    assert not runtime().cudaGetDriverEntryPoint_ptsz(b"cuLaunchKernel", byref(address), c_void_p(2), None)
    launch = ctypes.CFUNCTYPE(ctypes.c_int)(address.value)
    launch(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def kernel_of_a_library(fixed):
    out, x, chosen = busy_tensors(fixed)
    loaded, kernel = c_void_p(), c_void_p()
    assert not driver().cuLibraryLoadFromFile(byref(loaded), routekit.PTX.encode(), *words(0, 0, 0, 0, 0, 0))
    assert not driver().cuLibraryGetKernel(byref(kernel), loaded, routekit.KERNEL.encode())
    driver().cuLaunchKernel(*launch_arguments(kernel, out, x, N, chosen))  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def compile_kernel(fixed):
    out, x, chosen = busy_tensors(fixed)
    with open(routekit.PTX) as ptx:
        kernel = getattr(torch.cuda._utils._cuda_load_module(ptx.read()), routekit.KERNEL)
    count = zeros(1)
    count.data_ptr = lambda: N  # It would pass an integer as 32 bits.
    on = torch.cuda.ExternalStream(chosen) if chosen else None
    kernel((1, 1, 1), (64, 1, 1), [out, x, count], stream=on)  # CULPRIT
    assert_copied(out, x, fixed)


def inductors_kernel():
    return torch._C._StaticCudaLauncher._load_kernel(routekit.PTX, routekit.KERNEL, 0, 0)[-3]


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def static_launcher(fixed):
    out, x, chosen = busy_tensors(fixed)
    kernel = inductors_kernel()
    torch._C._StaticCudaLauncher._launch_kernel(kernel, 1, 1, 1, 2, 0, "OOK", (out, x, N), chosen)  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("out-of-bounds-write", "tensorsan_selftest_copy wrote just past the end of a float32[63] tensor")
def fast_launcher(fixed):
    out, x = zeros(N if fixed else N - 1), ramp(N)
    launcher = torch._C._FastCudaLauncher(inductors_kernel(), 2, 0, "OOK", 0)
    launcher(1, 1, 1, stream(), out, x, N)  # CULPRIT
    assert_copied(out, x, fixed)


@faulty("out-of-bounds-write", "tensorsan_selftest_copy wrote just past the end of a float32[32] tensor")
def cuda_python_bindings(fixed):
    from cuda.bindings import driver

    x, out = ramp(33), zeros(33 if fixed else 32)
    ptx = Path(routekit.PTX).read_bytes() + b"\0"
    kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], b"tensorsan_selftest_copy")[1]
    values = (out.data_ptr(), x.data_ptr(), 33), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream(), values, 0)  # CULPRIT
    return out.sum()


@faulty("out-of-bounds-write", "fill_ones wrote just past the end of a float32[100] tensor")
def triton_with_a_wrong_length(fixed):
    fill_ones = routekit.triton_fill()
    out = zeros(100)
    fill_ones[(2,)](out, 100 if fixed else 127, BLOCK=64)  # CULPRIT
    return out.sum()


# ---- Copies and graphs


@faulty("wrong-stream", "cudaMemcpy writes ... in the default stream, and is not waited for by aten::sum")
def blocking_copy_between_device_addresses(fixed):
    out, x, side = zeros(N), ramp(N), torch.cuda.Stream()
    runtime().cudaMemcpy(*words(out, x, BYTES, DEFAULT_KIND))  # CULPRIT
    if fixed:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out.sum()


@faulty("wrong-stream", "cudaMemcpy writes ... in the default stream, and is not waited for by aten::sum")
def blocking_copy_from_pageable_memory(fixed):
    out, x, side = zeros(N), ramp(N, device="cpu"), torch.cuda.Stream()
    runtime().cudaMemcpy(*words(out, x.pin_memory() if fixed else x, BYTES, DEFAULT_KIND))  # CULPRIT
    with torch.cuda.stream(side):
        out.sum()


@faulty("out-of-bounds-read", "cuMemcpyDtoD_v2 read just past the end of a float32[63] tensor")
def driver_copy_on_the_device(fixed):
    out, x = zeros(N), ramp(N if fixed else N - 1)
    entry_point(b"cuMemcpyDtoD")(*words(out, x, BYTES))  # CULPRIT


@faulty("out-of-bounds-write", "cuMemsetD16_v2 wrote just past the end of a float32[64] tensor")
def fill_of_halves(fixed):
    out = zeros(N)
    entry_point(b"cuMemsetD16")(*words(out, 1, 2 * N if fixed else 2 * N + 1))  # CULPRIT


@faulty("out-of-bounds-read", "cudaMemcpy2D read just past the end of a float32[64] tensor")
def pitched_copy_with_a_row_too_many(fixed):
    out, x = zeros(9, 4), ramp(8, 8)
    runtime().cudaMemcpy2D(*words(out, 16, x, 32, 16, 8 if fixed else 9, DEFAULT_KIND))  # CULPRIT
    assert_copied(out[:8], x[:, :4], fixed)


@faulty("out-of-bounds-read", "cuMemcpy2DAsync_v2 read just past the end of a float32[64] tensor")
def pitched_driver_copy_from_too_far_right(fixed):
    out, x = zeros(8, 4), ramp(8, 8)
    source, target = (16 if fixed else 20, 0, 2, 0, x.data_ptr(), 0, 32), (0, 0, 2, 0, out.data_ptr(), 0, 16)
    driver().cuMemcpy2DAsync_v2((ctypes.c_size_t * 16)(*source, *target, 16, 8), c_void_p(stream()))  # CULPRIT
    assert_copied(out, x[:, 4:], fixed)


@faulty("use-after-free", "a CUDA graph uses a float32[64] tensor that was freed")
def graph_of_the_driver(fixed):
    out, x = zeros(N), ramp(N)
    kernel, side, graph, executable = routekit.function(), new_stream(), c_void_p(), c_void_p()
    torch.cuda.synchronize()
    assert not entry_point(b"cuStreamBeginCapture")(*words(side, 1))
    assert not driver().cuLaunchKernel(*launch_arguments(kernel, out, x, N, side))
    assert not entry_point(b"cuStreamEndCapture")(*words(side, byref(graph)))
    assert not entry_point(b"cuGraphInstantiateWithFlags")(*words(byref(executable), graph, 0))
    assert not entry_point(b"cuGraphDestroy")(graph)
    if not fixed:
        del x
    assert not entry_point(b"cuGraphLaunch")(*words(executable, side))  # CULPRIT
    assert_copied(out, ramp(N), fixed)


# ---- Legal programs


@legal
@unchecked("refused launches")
def refused_launch_with_a_fallback():
    for name in ("static", "second"):
        out, x = zeros(N), ramp(N)
        library(name).copy_or_fall_back(*words(routekit.function(), out, x, N, stream(), routekit.function()))
        assert torch.equal(out, x)


@legal
def capture_through_an_entry_point():
    out, x, lib, side, graph = zeros(N), ramp(N), kit.imagekit(), new_stream(), c_void_p()
    assert not entry_point(b"cuStreamBeginCapture")(*words(side, 1))
    lib.copy(x.data_ptr(), out.data_ptr(), N, side)
    assert not entry_point(b"cuStreamEndCapture")(*words(side, byref(graph)))


@legal
def waits_through_other_runtimes():
    for name in ("static", "second"):
        out, x, side = busy_tensors()
        library(name).wait_for(*words(side))
        library(name).copy(*words(routekit.function(), out, x, N, 0))
        assert_copied(out, x)


@legal
def generated_kernels_know_their_strides():
    out, x = zeros(N), ramp(8, 16)
    rows = x[:, :8]  # The kernel is meant to read this view's gaps too.
    torch._C._StaticCudaLauncher._launch_kernel(inductors_kernel(), 1, 1, 1, 2, 0, "OOK", (out, rows, N), stream())
    torch._C._StaticCudaLauncher._launch_kernel(inductors_kernel(), 1, 1, 1, 2, 0, "OOK", (x[0], out, N), stream())
    library("wrapper.main").copy(*words(routekit.function(), out, rows, N, stream()))
    assert_copied(out, x.flatten()[:N])


@legal
def pitched_copies_interleave():
    out, x = zeros(8, 8), ramp(8, 4)
    torch.cuda.synchronize()
    for column in (0, 16):
        runtime().cudaMemcpy2DAsync(*words(out.data_ptr() + column, 32, x, 16, 16, 8, DEFAULT_KIND, new_stream()))
    torch.cuda.synchronize()
    assert torch.equal(out, x.repeat(1, 2))


@legal
def blocking_copies_finish_earlier_work():
    host = ramp(N, device="cpu")
    for copy in (lambda other: (other, host), lambda other: (host, other)):
        out, x, other = zeros(N), ramp(N), zeros(N)
        runtime().cudaMemcpy(*words(*copy(other), BYTES, DEFAULT_KIND))
        host.zero_()
        driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, new_stream()))
        assert_copied(out, x)


@legal
def wait_for_a_value():
    out, x, side = busy_tensors()
    flag, other = torch.zeros(1, dtype=torch.int32).pin_memory(), new_stream()
    assert not entry_point(b"cuStreamWriteValue32")(*words(side, flag, 1, 0))
    assert not entry_point(b"cuStreamWaitValue32")(*words(other, flag, 1, 1))
    driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, other))
    assert_copied(out, x)


@legal
@unchecked("arguments of some kernel launches")
def launch_whose_failure_is_heeded():
    out, x = zeros(N), ramp(N)
    assert driver().cuLaunchKernel(*launch_arguments(0, out, x, N, stream()))


@legal
@unchecked("vendored.so, and the order of streams")
def library_that_is_bound_lazily():
    zeros(1)
    libc = ctypes.CDLL(None)
    libc.dlopen.restype = c_void_p
    assert libc.dlopen(bytes(routekit.build() / "vendored.so"), os.RTLD_LAZY)
    libc.getpid()
