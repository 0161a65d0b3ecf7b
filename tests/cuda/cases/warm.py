"""Each way to launch is used once before watching begins, as in a notebook."""

import ctypes
import importlib.util

import routekit
import torch
from routekit import launch_arguments, words
from support import kit
from support.cases import faulty
from support.kit import ramp, zeros

import tensorsan

DEVICES = ["cuda"]
SETUPS = ["python"]

N = 64

kit.build_imagekit()
routekit.build()


def race(launch, fixed):
    """`launch(kernel, out, x, stream)` writes to `out`."""
    x, side = ramp(N), torch.cuda.Stream()
    kernel = routekit.function()
    launch(kernel, zeros(N), x, 0)
    torch.cuda.synchronize()
    tensorsan.enable()
    with torch.cuda.stream(side):
        out = zeros(N)
    launch(kernel, out, x, side.cuda_stream if fixed else 0)
    torch.cuda.synchronize()


@faulty("wrong-stream", "fill_ones writes ... in the default stream, and does not wait for aten::zeros")
def triton_kernel(fixed):
    fill = routekit.triton_fill()[(2,)]

    def launch(kernel, out, x, stream):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else None):
            fill(out, N, BLOCK=64)  # CULPRIT

    race(launch, fixed)


@faulty("wrong-stream", "fill_ones writes ... in the default stream, and does not wait for aten::zeros")
def triton_kernel_in_check(fixed):
    fill, side = routekit.triton_fill()[(2,)], torch.cuda.Stream()

    def ones_like(x):
        with torch.cuda.stream(None if fixed else side):
            out = zeros(N)
        fill(out, N, BLOCK=64)  # CULPRIT
        return out

    ones_like(ramp(N))
    tensorsan.check(ones_like, ramp(N))


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def python_bindings(fixed):
    from cuda.bindings import driver

    def launch(kernel, out, x, stream):
        values = (out.data_ptr(), x.data_ptr(), N), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, values, 0)  # CULPRIT

    race(launch, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def static_runtime(fixed):
    lib = routekit.library("static")
    race(lambda kernel, out, x, stream: lib.copy(*words(kernel, out, x, N, stream)), fixed)  # CULPRIT


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def second_shared_runtime(fixed):
    lib = routekit.library("second")
    race(lambda kernel, out, x, stream: lib.copy(*words(kernel, out, x, N, stream)), fixed)  # CULPRIT


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def ctypes_function(fixed):
    launch = routekit.driver().cuLaunchKernel
    race(lambda kernel, out, x, stream: launch(*launch_arguments(kernel, out, x, N, stream)), fixed)  # CULPRIT


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def cffi_function(fixed):
    if not importlib.util.find_spec("cffi"):
        kit.skip("needs cffi")
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(f"int cuLaunchKernel({', '.join(['size_t'] * 11)});")
    lib = ffi.dlopen("libcuda.so.1")

    def launch(kernel, out, x, stream):
        values = launch_arguments(kernel, out, x, N, stream)[9]
        lib.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, ctypes.addressof(values), 0)  # CULPRIT

    race(launch, fixed)


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def inductors_static_launcher(fixed):
    launch = torch._C._StaticCudaLauncher._launch_kernel
    race(lambda kernel, out, x, stream: launch(kernel, 1, 1, 1, 2, 0, "OOK", (out, x, N), stream), fixed)  # CULPRIT
