"""Two tensors have one `data_ptr()`."""

import ctypes

import torch
from kernels import lib

frames = [torch.full((8, 16, 16), float(number)).transpose(0, 2) for number in range(30)]
out = torch.zeros(frames[0].shape)

pointers = []
for item in (*frames, out):
    item = item.contiguous()
    pointers.append(item.data_ptr())
lib.launch_subtract((ctypes.c_void_p * 3)(*pointers[-3:]), out.numel())
print(f"{len(frames)} frames have only {len(set(pointers[:-1]))} different values of data_ptr()")
print(f"the last two differ by {out.mean():g}; the right answer is -1")
