"""Programs that reach CUDA before they import torch, which this file therefore does not import."""

import ctypes
import importlib.resources

from support.cases import faulty

DEVICES = ["cuda"]


@faulty("wrong-stream", "copy writes ... in the default stream, and does not wait for aten::zeros")
def driver_bound_early(fixed):
    from cuda.bindings import driver

    driver.cuInit(0)

    import torch

    ptx = (importlib.resources.files("tensorsan") / "watch" / "cuda" / "kernels.ptx").read_bytes() + b"\0"
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x, out = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda")
    kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], b"tensorsan_selftest_copy")[1]
    values = (out.data_ptr(), x.data_ptr(), 64), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, side.cuda_stream if fixed else 0, values, 0)  # CULPRIT
    torch.cuda.synchronize()
