"""uninitialized-read."""

import copy
import io

import numpy as np
import torch
from support import build
from support.cases import faulty, legal

lib, ext = build.plain(), build.extension()


def allocate(fixed, *shape, **options):
    return (torch.zeros if fixed else torch.empty)(*shape, **options)


@faulty("uninitialized-read", "1 element that nothing has written")
def last_element_left_out(fixed):
    out = torch.empty(33)
    lib.fill(out.data_ptr(), 0, 33 if fixed else 32, 1)
    out.mean()  # CULPRIT


@faulty("uninitialized-read", "float64")
def doubles(fixed):
    allocate(fixed, 5, dtype=torch.float64).add_(1)  # CULPRIT


@faulty("uninitialized-read", "bfloat16")
def bfloat16(fixed):
    allocate(fixed, 5, dtype=torch.bfloat16).index_add_(0, torch.tensor([1]), torch.ones(1).bfloat16())  # CULPRIT


@faulty("uninitialized-read", "int32")
def one_integer(fixed):
    counts = allocate(fixed, 5, dtype=torch.int32)
    counts[:4] = 1
    counts.max()  # CULPRIT


@faulty("uninitialized-read", "bool")
def mask(fixed):
    torch.ones(40).masked_fill(allocate(fixed, 40, dtype=torch.bool), 0)  # CULPRIT


@faulty("uninitialized-read", "add_into")
def native_accumulator(fixed):
    x, out = torch.ones(8), allocate(fixed, 8)
    lib.add_into(x.data_ptr(), out.data_ptr(), 8)  # CULPRIT


@faulty("uninitialized-read", "histogram")
def native_counters(fixed):
    labels, counts = torch.arange(40) % 8, allocate(fixed, 8, dtype=torch.int32)
    lib.histogram(labels.data_ptr(), counts.data_ptr(), 40)  # CULPRIT


@faulty("uninitialized-read", "bound.square")
def native_input(fixed):
    ext.square(allocate(fixed, 8))  # CULPRIT


@faulty("uninitialized-read", "total")
def native_input_of_a_number(fixed):
    x = allocate(fixed, 8)
    lib.total(x.data_ptr(), 0, 8)  # CULPRIT


@faulty("uninitialized-read")
def output_half_written(fixed):
    y = (ext.square if fixed else ext.square_half)(torch.ones(10))
    y.sum()  # CULPRIT


@faulty("uninitialized-read", "scatter_add_")
def accumulating_into_the_unwritten_part(fixed):
    sums = torch.empty(8)
    sums[:4] = 0
    sums.scatter_add_(0, torch.tensor([1, 3 if fixed else 6]), torch.ones(2))  # CULPRIT


@faulty("uninitialized-read")
def after_copies_and_conversion(fixed):
    joined = torch.cat([torch.ones(2, 3).half(), allocate(fixed, 2, 3).half()]).t().contiguous()
    joined.relu()  # CULPRIT


@faulty("uninitialized-read")
def parameter_of_a_layer(fixed):
    layer = torch.nn.Linear(4, 4, device="meta").to_empty(device="cpu")
    torch.nn.init.ones_(layer.weight)
    if fixed:
        torch.nn.init.zeros_(layer.bias)
    layer(torch.ones(2, 4))  # CULPRIT


@faulty("uninitialized-read")
def end_of_a_large_tensor(fixed):
    x = torch.empty(6_000_000)
    x[: None if fixed else -10] = 1
    x.sum()  # CULPRIT


@faulty("uninitialized-read")
def from_numpy(fixed):
    torch.from_numpy((np.zeros if fixed else np.empty)(6)).sum()  # CULPRIT


@faulty("uninitialized-read")
def grown_by_resize(fixed):
    x = torch.ones(4).resize_(8)
    x[4:] = 1 if fixed else x[4:].clone()
    x.sum()  # CULPRIT


@legal
def copies_of_a_partly_filled_buffer():
    buffer = torch.empty(8, 4)
    buffer[:3] = 1
    filled = torch.arange(8).unsqueeze(1) < 3
    moved = torch.empty_like(buffer)
    lib.copy(buffer.data_ptr(), moved.data_ptr(), 32)
    torch.save(buffer, io.BytesIO())
    copies = [moved, buffer.clone(), copy.deepcopy(buffer), buffer.double(), buffer.roll(1, 1), buffer.repeat(2, 1)]
    assert all(each[:3].sum() == 12 for each in copies)
    assert torch.where(filled, buffer, 0).sum() == buffer.masked_fill(~filled, 0).sum() == 12
    assert buffer[torch.tensor([0, 2])].sum() == buffer.index_add_(0, torch.tensor([1]), -torch.ones(1, 4))[:3].sum()


@legal
def filled_in_every_way():
    x, ones = torch.ones(3, 3), torch.ones(3)
    outs = [torch.empty(3, 3) for _ in range(9)]
    outs[0].normal_(), outs[1].copy_(x), torch.mm(x, x, out=outs[2]), outs[3].addmm_(x, x, beta=0)
    outs[4].numpy()[:] = 1
    outs[5].scatter_(0, torch.arange(3).unsqueeze(1).expand(3, 3), x)
    outs[6][torch.arange(3)] = ones
    torch._foreach_zero_([outs[7]])
    torch.nn.init.orthogonal_(outs[8])
    assert torch.stack(outs).isfinite().all() and torch.addmm(torch.empty(3, 3), x, x, beta=0).sum() == 27


@legal
def data_that_looks_like_anything():
    torch.manual_seed(0)
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64):
        noise = torch.randint(0, 256, (8_000_000,), dtype=torch.uint8).view(dtype)
        out = torch.empty_like(noise)
        lib.copy(noise.data_ptr(), out.data_ptr(), 2_000_000)
        assert torch.equal(out, noise)
    missing = torch.empty(8, dtype=torch.bfloat16)
    missing[:4], missing[4:] = float("nan"), -float("nan")
    assert missing.sum().isnan()


@faulty("uninitialized-read", "count_positive")
def only_compared_by_native_code(fixed):
    x = allocate(fixed, 64)
    x[:60] = 1
    lib.count_positive(x.data_ptr(), 64)  # CULPRIT


@faulty("uninitialized-read", "keep_greatest")
def maximum_never_started(fixed):
    x, greatest = torch.rand(16), allocate(fixed, 1)
    lib.keep_greatest(x.data_ptr(), greatest.data_ptr(), 16)  # CULPRIT


@faulty("uninitialized-read")
def mask_set_but_never_cleared(fixed):
    x, mask = torch.tensor([1.0, -1.0]).repeat(5), torch.empty(10, dtype=torch.bool)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 10, fixed)
    x[mask]  # CULPRIT


@faulty("uninitialized-read")
def bytes_set_but_never_cleared(fixed):
    x, mask = torch.tensor([1.0, -1.0, 1.0]).repeat(12), torch.empty(36, dtype=torch.uint8)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 36, fixed)
    mask.float().mean()  # CULPRIT


@faulty("uninitialized-read", "1 element")
def last_short_left_out(fixed):
    counts = allocate(fixed, 100, dtype=torch.int16)
    counts[:99] = 1
    counts.sum()  # CULPRIT


@faulty("uninitialized-read", "8 elements")
def rows_left_out_and_then_converted(fixed):
    x = allocate(fixed, 8, 4, dtype=torch.float16)
    x[:6] = 1
    x.t().float().bfloat16().sum()  # CULPRIT


@faulty("uninitialized-read")
def imaginary_parts_left_out(fixed):
    z = allocate(fixed, 6, dtype=torch.complex64)
    z.real.fill_(1)
    z.abs()  # CULPRIT


@legal
def unwritten_parts_converted_and_left_out():
    for dtype in (torch.float16, torch.float32, torch.int64, torch.uint8):
        cache = torch.empty(8, 16, dtype=dtype)
        cache[:, :5] = 1
        assert cache.double()[:, :5].sum() == 40


@legal
def unwritten_parts_copied_by_native_code():
    x, same, wide = torch.empty(16), torch.empty(16), torch.zeros(16, dtype=torch.float64)
    x[:9] = 1
    lib.copy(x.data_ptr(), same.data_ptr(), 16)
    lib.widen(x.data_ptr(), wide.data_ptr(), 16)
    assert lib.count_positive(same.data_ptr(), 9) == wide[:9].sum() == 9


@legal
def sparse_bytes_of_any_value():
    for value in range(256):
        for step in (1, 3, 4, 8, 64):
            image = torch.empty(64, dtype=torch.uint8)
            image[:32], image[32:] = 0, 0
            image[value % 8 :: step] = value
            assert image.float().max() == image.max() == value
