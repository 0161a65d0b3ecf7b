"""usage: entrances.py NAME [--fixed]. A bug for each route into CUDA, and legal programs that rely on one being seen.

Most bugs are races, because red zones show an overrun even if its launch is not seen.
"""

import ctypes
import os
from ctypes import byref, c_void_p

import kit
import routekit
import torch
from kit import FIXED, expect, ramp, stream, zeros
from routekit import driver, launch_arguments, library, runtime, words

N = 64
BYTES = 4 * N
DEFAULT_KIND = 4  # cudaMemcpyDefault


def busy_tensors():
    """An output that a side stream is still writing, an input, and the stream that the next use is given."""
    x, side = ramp(N), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        out = zeros(N)
    return out, x, side.cuda_stream if FIXED else 0


def assert_copied(out, x):
    torch.cuda.synchronize()
    assert not FIXED or torch.equal(out, x)


def entry_point(name, version=12000, flags=0):
    address = c_void_p()
    assert not runtime().cudaGetDriverEntryPointByVersion(name, byref(address), version, c_void_p(flags), None)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address.value)


def new_stream():
    """One that does not wait for the default stream."""
    return torch.cuda.Stream().cuda_stream


# ---- Launches


@expect("wrong-stream")
def static_runtime():
    out, x, chosen = busy_tensors()
    library("static").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def second_shared_runtime():
    out, x, chosen = busy_tensors()
    library("second").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def beside_a_vendored_runtime_that_is_not_used():
    library("vendored")
    out, x, chosen = busy_tensors()
    driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def beside_torchvision():
    import torchvision  # noqa: F401

    out, x, chosen = busy_tensors()
    kit.library().copy(x.data_ptr(), out.data_ptr(), N, chosen)  # CULPRIT
    assert_copied(out, x)


@expect("use-after-free")
def early_free_beside_torchvision():
    import torchvision  # noqa: F401

    out, x, side = zeros(N), ramp(N), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    kit.library().copy(x.data_ptr(), out.data_ptr(), N, side.cuda_stream)
    if FIXED:
        x.record_stream(side)
    del x  # CULPRIT
    zeros(N)
    assert_copied(out, ramp(N))


@expect("wrong-stream")
def address_found_by_a_constructor():
    out, x, chosen = busy_tensors()
    library("driver").copy(*words(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def library_loaded_by_native_code():
    out, x, chosen = busy_tensors()
    plugin = bytes(routekit.build() / "plugin.so")
    library("driver").copy_by_plugin(*words(routekit.function(), out, x, N, chosen, plugin))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def entry_point_by_version():
    out, x, chosen = busy_tensors()
    entry_point(b"cuLaunchKernel")(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def entry_point_for_the_per_thread_stream():
    out, x, chosen = busy_tensors()
    address = c_void_p()
    assert not runtime().cudaGetDriverEntryPoint_ptsz(b"cuLaunchKernel", byref(address), c_void_p(2), None)
    launch = ctypes.CFUNCTYPE(ctypes.c_int)(address.value)
    launch(*launch_arguments(routekit.function(), out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def kernel_of_a_library():
    out, x, chosen = busy_tensors()
    loaded, kernel = c_void_p(), c_void_p()
    assert not driver().cuLibraryLoadFromFile(byref(loaded), routekit.PTX.encode(), *words(0, 0, 0, 0, 0, 0))
    assert not driver().cuLibraryGetKernel(byref(kernel), loaded, routekit.KERNEL.encode())
    driver().cuLaunchKernel(*launch_arguments(kernel, out, x, N, chosen))  # CULPRIT
    assert_copied(out, x)


@expect("wrong-stream")
def compile_kernel():
    out, x, chosen = busy_tensors()
    with open(routekit.PTX) as ptx:
        kernel = getattr(torch.cuda._utils._cuda_load_module(ptx.read()), routekit.KERNEL)
    count = zeros(1)
    count.data_ptr = lambda: N  # It would pass an integer as 32 bits.
    on = torch.cuda.ExternalStream(chosen) if chosen else None
    kernel((1, 1, 1), (64, 1, 1), [out, x, count], stream=on)  # CULPRIT
    assert_copied(out, x)


def inductors_kernel():
    return torch._C._StaticCudaLauncher._load_kernel(routekit.PTX, routekit.KERNEL, 0, 0)[-3]


@expect("wrong-stream")
def static_launcher():
    out, x, chosen = busy_tensors()
    kernel = inductors_kernel()
    torch._C._StaticCudaLauncher._launch_kernel(kernel, 1, 1, 1, 2, 0, "OOK", (out, x, N), chosen)  # CULPRIT
    assert_copied(out, x)


@expect("out-of-bounds-write")
def fast_launcher():
    out, x = zeros(N if FIXED else N - 1), ramp(N)
    launcher = torch._C._FastCudaLauncher(inductors_kernel(), 2, 0, "OOK", 0)
    launcher(1, 1, 1, stream(), out, x, N)  # CULPRIT
    assert_copied(out, x)


# ---- Copies and graphs


@expect("wrong-stream")
def blocking_copy_between_device_addresses():
    out, x, side = zeros(N), ramp(N), torch.cuda.Stream()
    runtime().cudaMemcpy(*words(out, x, BYTES, DEFAULT_KIND))  # CULPRIT
    if FIXED:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out.sum()


@expect("wrong-stream")
def blocking_copy_from_pageable_memory():
    out, x, side = zeros(N), ramp(N, device="cpu"), torch.cuda.Stream()
    runtime().cudaMemcpy(*words(out, x.pin_memory() if FIXED else x, BYTES, DEFAULT_KIND))  # CULPRIT
    with torch.cuda.stream(side):
        out.sum()


@expect("out-of-bounds-read")
def driver_copy_on_the_device():
    out, x = zeros(N), ramp(N if FIXED else N - 1)
    entry_point(b"cuMemcpyDtoD")(*words(out, x, BYTES))  # CULPRIT


@expect("out-of-bounds-write")
def fill_of_halves():
    out = zeros(N)
    entry_point(b"cuMemsetD16")(*words(out, 1, 2 * N if FIXED else 2 * N + 1))  # CULPRIT


@expect("out-of-bounds-read")
def pitched_copy_with_a_row_too_many():
    out, x = zeros(9, 4), ramp(8, 8)
    runtime().cudaMemcpy2D(*words(out, 16, x, 32, 16, 8 if FIXED else 9, DEFAULT_KIND))  # CULPRIT
    assert_copied(out[:8], x[:, :4])


@expect("out-of-bounds-read")
def pitched_driver_copy_from_too_far_right():
    out, x = zeros(8, 4), ramp(8, 8)
    source, target = (16 if FIXED else 20, 0, 2, 0, x.data_ptr(), 0, 32), (0, 0, 2, 0, out.data_ptr(), 0, 16)
    driver().cuMemcpy2DAsync_v2((ctypes.c_size_t * 16)(*source, *target, 16, 8), c_void_p(stream()))  # CULPRIT
    assert_copied(out, x[:, 4:])


@expect("use-after-free")
def graph_of_the_driver():
    out, x = zeros(N), ramp(N)
    kernel, side, graph, executable = routekit.function(), new_stream(), c_void_p(), c_void_p()
    torch.cuda.synchronize()
    assert not entry_point(b"cuStreamBeginCapture")(*words(side, 1))
    assert not driver().cuLaunchKernel(*launch_arguments(kernel, out, x, N, side))
    assert not entry_point(b"cuStreamEndCapture")(*words(side, byref(graph)))
    assert not entry_point(b"cuGraphInstantiateWithFlags")(*words(byref(executable), graph, 0))
    assert not entry_point(b"cuGraphDestroy")(graph)
    if not FIXED:
        del x
    assert not entry_point(b"cuGraphLaunch")(*words(executable, side))  # CULPRIT
    assert_copied(out, ramp(N))


# ---- Legal programs


def legal_refused_launch_with_a_fallback():
    for name in ("static", "second"):
        out, x = zeros(N), ramp(N)
        library(name).copy_or_fall_back(*words(routekit.function(), out, x, N, stream(), routekit.function()))
        assert torch.equal(out, x)


def legal_capture_through_an_entry_point():
    out, x, lib, side, graph = zeros(N), ramp(N), kit.library(), new_stream(), c_void_p()
    assert not entry_point(b"cuStreamBeginCapture")(*words(side, 1))
    lib.copy(x.data_ptr(), out.data_ptr(), N, side)
    assert not entry_point(b"cuStreamEndCapture")(*words(side, byref(graph)))


def legal_waits_through_other_runtimes():
    for name in ("static", "second"):
        out, x, side = busy_tensors()
        library(name).wait_for(*words(side))
        library(name).copy(*words(routekit.function(), out, x, N, 0))
        assert_copied(out, x)


def legal_generated_kernels_know_their_strides():
    out, x = zeros(N), ramp(8, 16)
    rows = x[:, :8]  # The kernel is meant to read this view's gaps too.
    torch._C._StaticCudaLauncher._launch_kernel(inductors_kernel(), 1, 1, 1, 2, 0, "OOK", (out, rows, N), stream())
    torch._C._StaticCudaLauncher._launch_kernel(inductors_kernel(), 1, 1, 1, 2, 0, "OOK", (x[0], out, N), stream())
    library("wrapper.main").copy(*words(routekit.function(), out, rows, N, stream()))
    assert_copied(out, x.flatten()[:N])


def legal_pitched_copies_interleave():
    out, x = zeros(8, 8), ramp(8, 4)
    torch.cuda.synchronize()
    for column in (0, 16):
        runtime().cudaMemcpy2DAsync(*words(out.data_ptr() + column, 32, x, 16, 16, 8, DEFAULT_KIND, new_stream()))
    torch.cuda.synchronize()
    assert torch.equal(out, x.repeat(1, 2))


def legal_blocking_copies_finish_earlier_work():
    host = ramp(N, device="cpu")
    for copy in (lambda other: (other, host), lambda other: (host, other)):
        out, x, other = zeros(N), ramp(N), zeros(N)
        runtime().cudaMemcpy(*words(*copy(other), BYTES, DEFAULT_KIND))
        host.zero_()
        driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, new_stream()))
        assert_copied(out, x)


def legal_wait_for_a_value():
    out, x, side = busy_tensors()
    flag, other = torch.zeros(1, dtype=torch.int32).pin_memory(), new_stream()
    assert not entry_point(b"cuStreamWriteValue32")(*words(side, flag, 1, 0))
    assert not entry_point(b"cuStreamWaitValue32")(*words(other, flag, 1, 1))
    driver().cuLaunchKernel(*launch_arguments(routekit.function(), out, x, N, other))
    assert_copied(out, x)


def legal_launch_whose_failure_is_heeded():
    out, x = zeros(N), ramp(N)
    assert driver().cuLaunchKernel(*launch_arguments(0, out, x, N, stream()))


def legal_library_that_is_bound_lazily():
    zeros(1)
    libc = ctypes.CDLL(None)
    libc.dlopen.restype = c_void_p
    assert libc.dlopen(bytes(routekit.build() / "vendored.so"), os.RTLD_LAZY)
    libc.getpid()


kit.main(globals())
