"""Triton comes with torch's CUDA build. Its interpreter runs kernels on host tensors."""

import torch
import triton
import triton.language as tl
from support.cases import faulty, legal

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


@faulty("uninitialized-read", "aten::sum computed with a float32[10] tensor with 1 element that nothing has written")
def last_element_left_out(fixed):
    out = torch.empty(10)
    double[(1,)](torch.ones(10), out, 10 if fixed else 9, 1, BLOCK=16)
    print(out.sum().item())  # CULPRIT


@triton.jit
def split(x, low, high, n, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n, other=0.0)
    tl.store(low + at, tl.minimum(values, 3.0), mask=at < n)
    tl.store(high + at, tl.maximum(values, 3.0), mask=at < n if MASKED else None)


@faulty("write-outside-view", "split wrote past", "tl.store(high", "has no mask", "program 1, 6 lanes")
def store_without_a_mask(fixed):
    split[(2,)](torch.ones(10), torch.zeros(10), torch.zeros(16)[:10], 10, BLOCK=8, MASKED=fixed)  # CULPRIT


@faulty("out-of-bounds-write", "split wrote just past", "tl.store(high", "has no mask", "`mask=`")
def store_into_a_redzone(fixed):
    split[(2,)](torch.ones(10), torch.zeros(10), torch.zeros(10), 10, BLOCK=8, MASKED=fixed)  # CULPRIT


@triton.jit
def count(labels, counts, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(labels + at, mask=at < n, other=0), 1, mask=at < n)


@faulty("out-of-bounds-write", "count wrote", "tl.atomic_add", "`labels[2] = 6`")
def atomic_at_a_bad_index(fixed):
    labels, counts = torch.tensor([0, 1, 4 if fixed else 6]), torch.zeros(5, dtype=torch.int32)
    count[(1,)](labels, counts, 3, BLOCK=4)  # CULPRIT


@triton.jit
def take(x, index, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + tl.load(index + at)))


@faulty("out-of-bounds-read", "take read just past", "lane [1] of the load is outside")
def small_over_read_in_a_late_launch(fixed):
    @triton.jit
    def take(x, index, out, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + tl.load(index + at).to(tl.int32)))  # CULPRIT

    x, out = torch.ones(10), torch.zeros(2)
    for last in [*[9] * 40, 9 if fixed else 10, 9]:
        index = torch.tensor([0.0, last])  # An integer that reaches a size would get the launch a replay.
        take[(1,)](x, index, out, BLOCK=2)


@faulty("undeclared-mutation", "double changed a float32[4] tensor that autograd saved", "tl.store(out", "stored here")
def the_kernel_is_the_writer_and_not_the_copy_back(fixed):
    result = torch.ones(4, requires_grad=True).exp()
    double[(1,)](result, result.clone() if fixed else result, 4, 1, BLOCK=4)  # CULPRIT
    result.sum().backward()


@legal
def an_offset_from_one_tensor_to_another():
    first, second, out = torch.zeros(4), torch.arange(4.0), torch.zeros(2)
    distance = (second.data_ptr() - first.data_ptr()) // 4
    take[(1,)](first, torch.tensor([distance + 1, distance + 3]), out, BLOCK=2)
    return out


@triton.jit
def histogram(x, counts, BINS: tl.constexpr, CLAMPS: tl.constexpr):
    place = (tl.load(x + tl.arange(0, 4)) * BINS).to(tl.int32)
    tl.atomic_add(counts + (tl.minimum(place, BINS - 1) if CLAMPS else place), 1)


@faulty("out-of-bounds-write", "histogram wrote", "computed lane by lane, and one is 5 in a tensor of 5 elements")
def offset_computed_from_data(fixed):
    histogram[(1,)](torch.tensor([0.5, 1.0, 0.1, 0.9]), torch.zeros(5, dtype=torch.int32), 5, fixed)  # CULPRIT


@faulty("uninitialized-read", "double computed with", "tl.load(x + at * step", "loaded here")
def load_of_unwritten_memory(fixed):
    x, out = torch.zeros(4) if fixed else torch.empty(4), torch.zeros(4)
    double[(1,)](x, out, 4, 1, BLOCK=4)  # CULPRIT
    print(out.sum().item())
