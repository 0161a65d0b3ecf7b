"""CUDA's Python bindings look up the driver before torch is imported. A launch then takes the wrong stream."""

import ctypes
import importlib.resources
import sys

from cuda.bindings import driver

driver.cuInit(0)

import torch  # noqa: E402

ptx = (importlib.resources.files("tensorsan") / "watch" / "cuda" / "kernels.ptx").read_bytes() + b"\0"
side = torch.cuda.Stream()
with torch.cuda.stream(side):
    x, out = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda")
kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], b"tensorsan_selftest_copy")[1]
values = (out.data_ptr(), x.data_ptr(), 64), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
stream = side.cuda_stream if "--fixed" in sys.argv else 0
driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, values, 0)  # CULPRIT
torch.cuda.synchronize()
