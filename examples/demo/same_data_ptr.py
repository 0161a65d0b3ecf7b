"""Two tensors have one `data_ptr()`."""

import ctypes

import torch
from kernels import lib

x = torch.arange(24.0).reshape(2, 3, 4).transpose(0, 2)
y = torch.ones_like(x)
out = torch.zeros(x.shape)

pointers = []
for item in (x, y, out):
    item = item.contiguous()
    pointers.append(item.data_ptr())
lib.launch_subtract((ctypes.c_void_p * 3)(*pointers), out.numel())
print(f"x is at {pointers[0]:#x} and y at {pointers[1]:#x}")
print(f"x - y sums to {out.sum():g}; the right answer is {(x - y).sum():g}")
