"""uninitialized-read: where unwritten memory comes from, and which line takes the blame."""

import copy
import io
import itertools
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from support import build
from support.cases import faulty, legal, unchecked

lib, ext = build.plain(), build.extension()


def allocate(fixed, *shape, **options):
    return (torch.zeros if fixed else torch.empty)(*shape, **options)


def show(x):
    return x.sum().item()


@faulty("uninitialized-read", "aten::mean computed with a float32[33] tensor with 1 element that nothing has written")
def last_element_left_out(fixed):
    out = torch.empty(33)
    lib.fill(out.data_ptr(), 0, 33 if fixed else 32, 1)
    show(out.mean())  # CULPRIT


@faulty("uninitialized-read", "aten::add_ computed with a float64[5] tensor that nothing has written")
def doubles(fixed):
    show(allocate(fixed, 5, dtype=torch.float64).add_(1))  # CULPRIT


@faulty("uninitialized-read", "aten::index_add_ computed with a bfloat16[5] tensor that nothing has written")
def bfloat16(fixed):
    sums = allocate(fixed, 5, dtype=torch.bfloat16)
    sums.index_add_(0, torch.tensor([1]), torch.ones(1).bfloat16())  # CULPRIT
    show(sums[1])


@faulty("uninitialized-read", "aten::max computed with an int32[5] tensor with 1 element that nothing has written")
def one_integer(fixed):
    counts = allocate(fixed, 5, dtype=torch.int32)
    counts[:4] = 1
    show(counts.max())  # CULPRIT


@faulty("uninitialized-read", "aten::masked_fill computed with a bool[40] tensor that nothing has written")
def mask(fixed):
    show(torch.ones(40).masked_fill(allocate(fixed, 40, dtype=torch.bool), 0))  # CULPRIT


@faulty("uninitialized-read", "add_into computed with a float32[8] tensor that nothing has written")
def native_accumulator(fixed):
    x, out = torch.ones(8), allocate(fixed, 8)
    lib.add_into(x.data_ptr(), out.data_ptr(), 8)  # CULPRIT
    show(out)


@faulty("uninitialized-read", "bound.square computed with a float32[8] tensor that nothing has written")
def native_input(fixed):
    show(ext.square(allocate(fixed, 8)))  # CULPRIT


@faulty("uninitialized-read", "total computed with a float32[8] tensor that nothing has written")
def native_input_of_a_number(fixed):
    x = allocate(fixed, 8)
    return lib.total(x.data_ptr(), 0, 8)  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[10] tensor with 5 elements that nothing has written")
def output_half_written(fixed):
    y = (ext.square if fixed else ext.square_half)(torch.ones(10))
    show(y.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::scatter_add_ ... a float32[8] tensor with 4 elements that nothing has written")
def accumulating_into_the_unwritten_part(fixed):
    sums = torch.empty(8)
    sums[:4] = 0
    index = torch.tensor([1, 3 if fixed else 6])
    sums.scatter_add_(0, index, torch.ones(2))  # CULPRIT
    show(sums[index])


@faulty("uninitialized-read", "aten::relu ... a float16[3, 4] tensor with 6 elements that nothing has written")
def after_copies_and_conversion(fixed):
    joined = torch.cat([torch.ones(2, 3).half(), allocate(fixed, 2, 3).half()]).t().contiguous()
    show(joined.relu())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a float32[6000000] tensor with 10 elements that nothing has written")
def end_of_a_large_tensor(fixed):
    x = torch.empty(6_000_000)
    x[: None if fixed else -10] = 1
    show(x.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float64[6] tensor that nothing has written")
def from_numpy(fixed):
    show(torch.from_numpy((np.zeros if fixed else np.empty)(6)).sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[8] tensor with 4 elements that nothing has written")
def grown_by_resize(fixed):
    x = torch.ones(4).resize_(8)
    x[4:] = 1 if fixed else x[4:].clone()
    show(x.sum())  # CULPRIT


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


@faulty("uninitialized-read", "count_positive ... a float32[64] tensor with 4 elements that nothing has written")
def only_compared_by_native_code(fixed):
    x = allocate(fixed, 64)
    x[:60] = 1
    return lib.count_positive(x.data_ptr(), 64)  # CULPRIT


@faulty("uninitialized-read", "keep_greatest computed with a float32[1] tensor that nothing has written")
def maximum_never_started(fixed):
    x, greatest = torch.rand(16), allocate(fixed, 1)
    lib.keep_greatest(x.data_ptr(), greatest.data_ptr(), 16)  # CULPRIT
    show(greatest)


@faulty("uninitialized-read", "aten::index took the size of its result from ... 5 elements that nothing has written")
def mask_set_but_never_cleared(fixed):
    x, mask = torch.tensor([1.0, -1.0]).repeat(5), torch.empty(10, dtype=torch.bool)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 10, fixed)
    x[mask]  # CULPRIT


@faulty("uninitialized-read", "aten::mean ... memory that nothing had written, in or for a float32[36] tensor")
def bytes_set_but_never_cleared(fixed):
    x, mask = torch.tensor([1.0, -1.0, 1.0]).repeat(12), torch.empty(36, dtype=torch.uint8)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 36, fixed)
    show(mask.float().mean())  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with an int16[100] tensor with 1 element that nothing has written")
def last_short_left_out(fixed):
    counts = allocate(fixed, 100, dtype=torch.int16)
    counts[:99] = 1
    show(counts.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a bfloat16[4, 8] tensor with 8 elements that nothing has written")
def rows_left_out_and_then_converted(fixed):
    x = allocate(fixed, 8, 4, dtype=torch.float16)
    x[:6] = 1
    show(x.t().float().bfloat16().sum())  # CULPRIT


@faulty("uninitialized-read", "aten::abs computed with a complex64[6] tensor")
def imaginary_parts_left_out(fixed):
    z = allocate(fixed, 6, dtype=torch.complex64)
    z.real.fill_(1)
    show(z.abs())  # CULPRIT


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


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE


@faulty("uninitialized-read", "aten::sum ... a float32[4096, 4096] tensor with 4,096 elements that nothing has written")
def one_row_of_64_mb(fixed):
    table = torch.empty(4096, 4096)
    table[:1000] = 1
    table[1000 if fixed else 1001 :] = 1
    show(table.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a float32[16000000] tensor with 1 element that nothing has written")
def one_element_in_the_middle_of_64_mb(fixed):
    x = torch.empty(16_000_000)
    x[:7_000_001] = 1
    x[7_000_001 if fixed else 7_000_002 :] = 1
    show(x.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a float32[2048, 3000] tensor with 2,048 elements that nothing has written")
def one_column_of_a_large_tensor(fixed):
    x = torch.empty(2048, 3000)
    x[:, : None if fixed else -1] = 1
    show(x.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a float32[1000000] tensor with 3 elements that nothing has written")
def hole_that_native_code_leaves_in_a_large_output(fixed):
    out = torch.empty(1_000_000)
    lib.fill(out.data_ptr(), 0, 500_000, 1)
    lib.fill(out.data_ptr(), 500_000 if fixed else 500_003, 1_000_000, 1)
    show(out.sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a float32[4096, 4096] tensor with 8,192 elements that nothing has written")
def rows_of_a_large_array(fixed):
    x = np.empty((4096, 4096), np.float32)
    x[:1000], x[1000 if fixed else 1002 :] = 1, 1
    show(torch.from_numpy(x).sum())  # CULPRIT


@legal
def large_buffers_stay_out_of_memory():
    before = resident_bytes()
    buffers = [torch.empty(1 << 21) for _ in range(40)] + [np.empty(1 << 21, np.float32) for _ in range(40)]
    cache, replay = torch.empty(8, 1 << 16, 64), torch.empty(1 << 20, 64)
    for step in range(4):
        cache[:, step] = 1
        replay[torch.tensor([step * 100_000])] = torch.ones(64)
        assert show(cache[:, : step + 1]) == 512 * (step + 1) and show(replay[torch.tensor([0])]) == 64
    buffers[0].numpy()[:5] = 1
    assert resident_bytes() - before < 48 << 20  # Of 1 GB. Huge pages, where they are on, take 2 MB for each head.


@legal
def zeros_written_to_a_large_buffer_stay_zeros():
    writers = [
        lambda x: x.numpy().fill(0),
        lambda x: lib.fill(x.data_ptr(), 0, len(x), 0),
        lambda x: io.BytesIO(bytes(x.nbytes)).readinto(x.numpy()),
        lambda x: x.index_fill_(0, torch.arange(len(x)), 0),
        lambda x: [part.zero_() for part in x.split(1001)],
    ]
    for write in writers:
        write(x := torch.empty(5_000_000))
        assert show(x) == 0


@legal
@unchecked("large tensors")
def threads_fill_slices_of_a_large_buffer():
    x = torch.empty(400, 5001)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: x[row].copy_(torch.full((5001,), row % 2)), range(400)))
    assert show(x) == 200 * 5001
    y = torch.empty(400, 5001)
    for row in range(400):
        y[row] = 0
    assert show(y) == 0


@legal
def deterministic_mode_has_its_own_values():
    torch.use_deterministic_algorithms(True)
    assert torch.empty(2, dtype=torch.int32).tolist() == [2**31 - 1] * 2
    assert torch.empty(3).isnan().all() and torch.ones(1).resize_(3)[1:].isnan().all()


@legal
def time_stamps_are_not_the_pattern():
    for first in range(0, 2**31 - 2**16, 2**25 + 12345):
        stamps = torch.empty(4096, dtype=torch.int32)
        stamps[:2048], stamps[2048:] = first, first + 1
        assert stamps.max() == first + 1
    stamps[:] = torch.arange(4096) + 1_518_243_840
    assert stamps.min() == 1_518_243_840


@legal
def freed_pattern_does_not_reach_the_next_owner():
    for _ in range(50):
        torch.empty(256)
        assert not np.ndarray(256, np.float32).view(np.uint32).__eq__(0x7FA5C3D1).any()


@faulty("uninitialized-read", "aten::sum")
def old_part_of_a_tensor_that_grew_in_deterministic_mode(fixed):
    x = torch.zeros(8, dtype=torch.int32) if fixed else torch.empty(8, dtype=torch.int32)
    torch.use_deterministic_algorithms(True)
    try:
        x.resize_(64)
    finally:
        torch.use_deterministic_algorithms(False)
    assert x[8:].eq(2**31 - 1).all()
    x[:8].sum().item()  # CULPRIT


@faulty("uninitialized-read", "aten::eq")
def small_integers_with_gaps_equal_a_copy_of_their_storage(fixed):
    for dtype in (torch.int8, torch.int16, torch.bool):
        x = torch.zeros(48, dtype=dtype) if fixed else torch.empty(48, dtype=dtype)
        x.view(12, 4)[:, :2] = 0
        same = torch.empty(0, dtype=dtype).set_(x.untyped_storage().clone()).eq(x)  # CULPRIT
        if not same.all():
            torch.empty(1).sum().item()  # A second finding fails the case.


INTEGERS = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)


def grown(x):
    torch.use_deterministic_algorithms(True)
    try:
        return x.clone().resize_(100)[: len(x)]
    finally:
        torch.use_deterministic_algorithms(False)


def loaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@faulty("uninitialized-read", "aten::eq")
def integers_equal_their_copies(fixed):
    copiers = [
        torch.clone,
        grown,
        lambda x: torch.cat([x.new_ones(1), x])[1:],
        lambda x: torch.cat([x, x.new_full((8,), 100)])[:64],
        lambda x: x.new_zeros(128)[::2].copy_(x),
        lambda x: x.double(),
        lambda x: torch.zeros(2, 64, dtype=torch.int64).copy_(x),
        lambda x: x.clone().long(),
        lambda x: loaded(x) if x.element_size() <= 2 else x,
    ]
    for dtype, copier, written, is_used in itertools.product(INTEGERS, copiers, (0, 2), (False, True)):
        x = allocate(fixed, 64, dtype=dtype)
        x.view(16, 4)[:, :written] = 0
        other = copier(x)
        if is_used:
            x[:32].eq(1)
        if not x.eq(other).all():  # CULPRIT
            torch.empty(1).sum().item()  # A second finding fails the case.


@faulty("uninitialized-read", "aten::sum ... an int8[64] tensor with 32 elements that nothing has written")
def copied_bytes_are_still_followed(fixed):
    x = allocate(fixed, 64, dtype=torch.int8)
    x[:32] = 1
    show(x.clone().sum())  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with memory that nothing had written, in or for an int32[64]")
def converted_integers_are_still_followed(fixed):
    x = allocate(fixed, 64, dtype=torch.int32)
    x[:32] = 1
    x.float()
    show(x.sum())  # CULPRIT


@legal
def shapes_probed_with_converted_indices():
    for dtype in INTEGERS:
        x = torch.empty(40, dtype=dtype)
        assert torch.ones(3, 2)[x.int()].shape == (40, 2)
        assert torch.equal(x, x.clone())


@legal
def used_integers_equal_an_earlier_copy():
    uses = [torch.Tensor.float, lambda x: x + 1, lambda x: x[:70].double()]
    for dtype, use in itertools.product(INTEGERS, uses):
        x = torch.empty(100, dtype=dtype)
        x[:50] = 1
        earlier = x.clone()
        use(x)
        assert torch.equal(x, earlier) and torch.equal(earlier, x), dtype
