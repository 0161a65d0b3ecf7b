"""usage: routes.py NAME [--fixed]. One overrun for each way to launch through the driver, and reads for --exact."""

import ctypes
import importlib.resources

import kit
import torch
from kit import FIXED, expect, ramp, stream, zeros

lib = kit.library()


@expect("out-of-bounds-write")
def cuda_python_bindings():
    from cuda.bindings import driver

    x, out = ramp(33), zeros(33 if FIXED else 32)
    ptx = (importlib.resources.files("tensorsan") / "watch" / "cuda" / "kernels.ptx").read_bytes() + b"\0"
    kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], b"tensorsan_selftest_copy")[1]
    values = (out.data_ptr(), x.data_ptr(), 33), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream(), values, 0)  # CULPRIT
    return out.sum()


@expect("out-of-bounds-write")
def triton_with_a_wrong_length():
    import triton_kernels

    if add_twin := getattr(ctypes.CDLL(None), "cudasim_register_named_twin", None):
        # Triton passes the pointer, the length and two scratch pointers.
        add_twin(b"fill_ones", ctypes.cast(lib.fill_ones_twin, ctypes.c_void_p), 4, (ctypes.c_size_t * 4)(8, 4, 8, 8))
    out = zeros(100)
    triton_kernels.fill_ones[(2,)](out, 100 if FIXED else 127, BLOCK=64)  # CULPRIT
    return out.sum()


@expect("out-of-bounds-read")
def exact_read_of_one_element_too_many():
    x, out = ramp(51 if FIXED else 50), zeros(1)
    lib.total(x.data_ptr(), out.data_ptr(), 51, stream())  # CULPRIT
    return out


@expect("out-of-bounds-read")
def exact_read_before_the_start():
    x, out = ramp(50), zeros(50)
    lib.copy(x.data_ptr() - (0 if FIXED else 4), out.data_ptr(), 50, stream())  # CULPRIT
    return out.sum()


@expect("wild-access")
def exact_read_that_reaches_the_fence():
    x = ramp(129 if FIXED else 128)
    lib.peek(x.data_ptr(), 129, stream())  # CULPRIT


@expect("out-of-bounds-read")
def exact_read_of_doubles():
    x, out = ramp(31 if FIXED else 30, dtype=torch.float64), zeros(31, dtype=torch.float64)
    lib.shift(x.data_ptr(), out.data_ptr(), 31, 0, stream())  # CULPRIT


kit.main(globals())
