"""Triton comes with torch's CUDA build. Its interpreter runs kernels on host tensors."""

import torch
import triton
import triton.language as tl
from support.cases import faulty

DEVICES = ["cuda"]
SETUPS = ["interpreter"]


@triton.jit
def double(x, out, n, step, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at * step, mask=at < n), mask=at < n)


@faulty("out-of-bounds-write", "double wrote just past the end of a float32[10] tensor")
def short_output(fixed):
    double[(1,)](torch.ones(11), torch.empty(11 if fixed else 10), 11, 1, BLOCK=16)  # CULPRIT


@faulty("out-of-bounds-read", "double read just past the end of a float32[10] tensor (argument 1)")
def short_input(fixed):
    double[(1,)](torch.ones(11 if fixed else 10), torch.empty(11), 11, 1, BLOCK=16)  # CULPRIT


@faulty("write-outside-view", "double wrote past the end of a float32[10] view (argument 2)")
def short_slice(fixed):
    double[(1,)](torch.ones(11), torch.zeros(20)[: 11 if fixed else 10], 11, 1, BLOCK=16)  # CULPRIT


@faulty("strides-ignored", "double treats a strided float32[10] tensor (argument 1)")
def step_not_passed(fixed):
    out = torch.empty(10)
    double[(1,)](torch.ones(20)[::2], out, 10, 2 if fixed else 1, BLOCK=16)  # CULPRIT
    print(out.sum().item())


@faulty("uninitialized-read", "this line used a value computed from unwritten memory")
def last_element_left_out(fixed):
    out = torch.empty(10)
    double[(1,)](torch.ones(10), out, 10 if fixed else 9, 1, BLOCK=16)
    print(out.sum().item())  # CULPRIT
