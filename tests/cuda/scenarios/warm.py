"""usage: warm.py NAME [--fixed]. Each route is used once before watching begins, as in a notebook."""

import ctypes

import kit
import routekit
import torch
from kit import FIXED, ramp, zeros
from routekit import launch_arguments, words

import tensorsan

N = 64


def assert_seen(launch):
    """`launch(kernel, out, x, stream)` writes to `out`."""
    x, side = ramp(N), torch.cuda.Stream()
    kernel = routekit.function()
    launch(kernel, zeros(N), x, 0)
    torch.cuda.synchronize()
    tensorsan.enable()
    with torch.cuda.stream(side):
        out = zeros(N)
    launch(kernel, out, x, side.cuda_stream if FIXED else 0)
    torch.cuda.synchronize()
    assert [finding.kind for finding in tensorsan.findings()] == ([] if FIXED else ["wrong-stream"])


def triton_fill(size):
    import triton_kernels

    if add_twin := getattr(ctypes.CDLL(None), "cudasim_register_named_twin", None):
        twin = ctypes.cast(kit.library().fill_ones_twin, ctypes.c_void_p)
        add_twin(b"fill_ones", twin, 4, (ctypes.c_size_t * 4)(8, 4, 8, 8))
    return triton_kernels.fill_ones[(size // 64 + 1,)]


def triton_kernel():
    fill = triton_fill(N)

    def launch(kernel, out, x, stream):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else None):
            fill(out, N, BLOCK=64)

    assert_seen(launch)


def triton_kernel_in_check():
    fill, side = triton_fill(N), torch.cuda.Stream()

    def ones_like(x):
        with torch.cuda.stream(None if FIXED else side):
            out = zeros(N)
        fill(out, N, BLOCK=64)
        return out

    ones_like(ramp(N))
    try:
        tensorsan.check(ones_like, ramp(N))
    except tensorsan.Found as found:
        assert not FIXED and found.findings[0].kind == "wrong-stream", found
    else:
        assert FIXED


def python_bindings():
    from cuda.bindings import driver

    def launch(kernel, out, x, stream):
        values = (out.data_ptr(), x.data_ptr(), N), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, values, 0)

    assert_seen(launch)


def static_runtime():
    lib = routekit.library("static")
    assert_seen(lambda kernel, out, x, stream: lib.copy(*words(kernel, out, x, N, stream)))


def second_shared_runtime():
    lib = routekit.library("second")
    assert_seen(lambda kernel, out, x, stream: lib.copy(*words(kernel, out, x, N, stream)))


def ctypes_function():
    launch = routekit.driver().cuLaunchKernel
    assert_seen(lambda kernel, out, x, stream: launch(*launch_arguments(kernel, out, x, N, stream)))


def cffi_function():
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(f"int cuLaunchKernel({', '.join(['size_t'] * 11)});")
    lib = ffi.dlopen("libcuda.so.1")

    def launch(kernel, out, x, stream):
        values = launch_arguments(kernel, out, x, N, stream)[9]
        lib.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, ctypes.addressof(values), 0)

    assert_seen(launch)


def inductors_static_launcher():
    launch = torch._C._StaticCudaLauncher._launch_kernel
    assert_seen(lambda kernel, out, x, stream: launch(kernel, 1, 1, 1, 2, 0, "OOK", (out, x, N), stream))


kit.main(globals())
