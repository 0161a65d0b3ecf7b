"""Pairs of a correct and a faulty program that differ in little, and the evidence that does or does not part them."""

import contextlib
import ctypes
import os
import threading
import types

import numba
import numpy as np
import torch
from support import build
from support.cases import faulty, legal, noted, unchecked

lib, ext = build.plain(), build.extension()


def matrix(rows=4, columns=6):
    return torch.arange(1.0, rows * columns + 1).view(rows, columns)


def by_column(x):
    return x.t().contiguous().t()


@contextlib.contextmanager
def beside(work):
    """Runs `work` over and over on another thread."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    yield
    done.set()
    thread.join()


@legal
def address_of_an_element():
    ring, chunk = torch.zeros(10), torch.ones(5)
    for at in range(5):
        ctypes.memmove(ring[at].data_ptr(), (chunk := chunk + 1).data_ptr(), chunk.nbytes)
    lib.fill(ring.view(2, 5)[0, 3].data_ptr(), -3, 7, 0)
    lib.fill(ring[4:5].numpy().ctypes.data, 0, 6, 0)


@noted("write-outside-view", "memmove wrote past the end of a float32[4] view (argument 1)")
def address_of_a_row():
    table, rows = torch.zeros(6, 4), torch.ones(3, 4)
    ctypes.memmove(table.numpy()[2].ctypes.data, rows.data_ptr(), rows.nbytes)  # CULPRIT


@noted("write-outside-view", "fill wrote past the end of a float32[4] view (argument 1)")
def first_parameter_as_the_start_of_a_flat_buffer():
    first, _, last = torch.ones(12).split(4)
    lib.fill(first.data_ptr(), 0, 12, 0)  # CULPRIT
    assert not last.any()


@noted("write-outside-view", "wrap wrote on both sides of a float32[8] view (argument 1)")
def halo_behind_an_address():
    inner = torch.arange(10.0)[1:-1]
    lib.wrap(inner.data_ptr(), len(inner))  # CULPRIT


@noted("write-outside-view", "bound.wrap wrote on both sides of a float32[8] view (argument 1)")
def halo_around_a_tensor():
    grid = torch.arange(10.0)
    for _ in range(4):
        grid[1:-1] += 1
        ext.wrap(grid[1:-1])  # CULPRIT


@noted("write-outside-view", "bound.wrap wrote on both sides of a float32[8] view (argument 1)")
def halo_that_changes_on_one_side_only():
    grid = torch.zeros(10)
    for _ in range(12):
        grid[1] += 1
        ext.wrap(grid[1:-1])  # CULPRIT


@faulty("write-outside-view", "memset wrote outside a float32[4] view (argument 1)", severity="warning")
def column_cleared_through_its_address(fixed):
    column = matrix()[:, 1]
    column = column.clone() if fixed else column
    ctypes.memset(column.data_ptr(), 0, column.nbytes)  # CULPRIT


@faulty("write-outside-view", "fill wrote past the end of a float32[27] view (argument 1)")
def address_of_an_operators_argument(fixed):
    library = torch.library.Library("intent", "DEF")
    library.define("clear(Tensor(a!) grad) -> ()")

    def clear(grad):
        lib.fill(grad.data_ptr(), 0, 27 if fixed else 32, 0)  # CULPRIT

    library.impl("clear", clear, "CPU")
    torch.ops.intent.clear(torch.ones(100).split([40, 27, 33])[1])


@faulty("write-outside-view", "clear wrote past the end of a float32[6] view (argument 1)")
def slice_given_to_numba(fixed):
    @numba.njit
    def clear(values, n):
        for i in range(n):
            values[i] = 0

    clear(matrix()[1].numpy(), 6 if fixed else 8)  # CULPRIT


@legal
def workspace_handed_over_earlier():
    arena = torch.ones(32)
    lib.keep(arena.data_ptr())
    ext.bind_workspace(arena)
    for _ in range(12):
        lib.add_to_kept(arena[:8].data_ptr(), 8)
        ext.step_in_workspace(arena[:8], 9)
    assert arena.sum() == 56


@legal
def workspace_that_is_another_slice():
    inputs, scratch = torch.ones(32).split(16)
    ext.bind_workspace(scratch)
    for _ in range(12):
        ext.step_in_workspace(inputs, 0)
    assert scratch[0] == 13


@legal
def workspace_that_an_object_holds_as_a_tensor():
    arena, canvas = torch.ones(32), ext.Canvas()
    canvas.hold(arena)
    for _ in range(12):
        canvas.count(arena[:8])
    assert arena[-1] == 13


@legal
def workspace_in_an_attribute():
    arena = torch.ones(32)
    state = types.SimpleNamespace(total=arena[20:])
    for _ in range(12):
        ext.count_in(state, arena[:8])
    assert arena[20] == 13


@faulty("write-outside-view", "bound::fill_ wrote past the end of a float32[4] view (argument 1)")
def operator_overruns_inside_a_workspace(fixed):
    arena = torch.ones(32)
    ext.bind_workspace(arena)
    torch.ops.bound.fill_(arena[4:8], n=4 if fixed else 5)  # CULPRIT


@faulty("write-outside-view", "bound.fill wrote past the end of a float32[8] view (argument 1)")
def overrun_inside_a_workspace(fixed):
    arena = torch.ones(32)
    ext.bind_workspace(arena)
    ext.fill(arena[:8], 8 if fixed else 9)  # CULPRIT


@faulty("write-outside-view", "bound.fill wrote past the end of a float32[20] view (argument 1)")
def overrun_in_a_later_epoch(fixed):
    bucket = torch.ones(10, 20)
    for epoch in range(3):
        for row in bucket:
            bucket.fill_(1)
            ext.fill(row, 21 if epoch == 2 and not fixed else 20)  # CULPRIT


@legal
def native_thread_writes_the_neighbour():
    slots = torch.zeros(2, 8)
    lib.keep(slots[1].data_ptr())
    lib.start_helper()
    for _ in range(5):
        lib.overlap(slots[0].data_ptr(), os.getpid())
    assert slots.sum() == 5


@unchecked("other code that has the same storage")
@legal
def operator_on_another_thread_writes_the_neighbour():
    table, flags = torch.zeros(2, 8), (ctypes.c_int32 * 2)()

    def answer():
        if flags[0] and not flags[1]:
            table[1].add_(1)
            flags[1] = 1

    with beside(answer):
        for _ in range(5):
            flags[0] = 0
            flags[1] = 0
            lib.meet(table[0].data_ptr(), flags, os.getpid())
    assert table[1].all()


@faulty("write-outside-view", "bound.fill wrote past the end of a float32[20] view (argument 1)")
def late_overrun_beside_a_busy_thread(fixed):
    bucket, other = torch.ones(200, 20), torch.ones(1000)
    with beside(lambda: other.add_(1)):
        for step in range(30):
            ext.fill(bucket[step], 21 if step == 27 and not fixed else 20)  # CULPRIT


@faulty("undeclared-mutation", "bound::scaled changed `x`, a float32[262144] tensor that its schema calls read-only")
def mutation_beside_a_busy_thread(fixed):
    other = torch.ones(1000)
    with beside(lambda: other.add_(1)):
        (torch.ops.bound.scaled_ if fixed else torch.ops.bound.scaled)(torch.ones(1 << 18))  # CULPRIT


@noted("undeclared-mutation", "`x`, a float32[4] tensor that the schema calls read-only, changed during bound::scaled")
def mutation_of_an_array_that_another_thread_could_reach(fixed):
    with beside(lambda: None):
        (torch.ops.bound.scaled_ if fixed else torch.ops.bound.scaled)(torch.from_numpy(np.ones(4, "f")))  # CULPRIT


@unchecked("first 64 tensors")
@legal
def more_views_than_are_followed():
    ext.fill_all(list(torch.zeros(70, 2)), 2)


@noted("strides-ignored", "apply_by_column takes a transposed float32[3, 3] tensor (argument 1) in the order")
def square_for_a_column_major_routine():
    a, x, y = by_column(matrix(3, 3)), torch.tensor([1.0, 2, 3]), torch.zeros(3)
    lib.apply_by_column(a.data_ptr(), x.data_ptr(), y.data_ptr(), 3)  # CULPRIT
    assert torch.equal(y, a @ x)


@noted("strides-ignored", "twice takes a transposed float32[6, 4] tensor (argument 1) in the order")
@noted("strides-ignored", "twice takes a transposed float32[6, 4] tensor (argument 2) in the order")
def transposed_tensor_staged_and_restored():
    """Up to the first copy, this is a transposed input and a contiguous output bound to an elementwise kernel."""
    x = matrix().t()
    staged, restored = torch.zeros(x.shape), torch.zeros_like(x)
    lib.twice(x.data_ptr(), staged.data_ptr(), x.numel())  # CULPRIT
    lib.twice(staged.data_ptr(), restored.data_ptr(), x.numel())  # CULPRIT
    assert torch.equal(restored, 4 * x)


@noted("strides-ignored", "bound.pack takes a transposed float32[6, 4] tensor (argument 1) in the order")
def tensor_packed_into_a_flat_buffer():
    x, flat = matrix().t(), torch.zeros(24)
    ext.pack(x, flat)  # CULPRIT
    assert torch.equal(flat.as_strided(x.shape, x.stride()), x)


@noted("strides-ignored", "bound.row_sums takes a transposed float32[4, 4] tensor (argument 1) in the order")
def square_tensor_with_a_flag():
    x = matrix(4, 4).t()
    assert torch.equal(ext.row_sums(x, True), x.sum(1))  # CULPRIT


@faulty("strides-ignored", "bound.sums_along_rows treats a transposed float32[4, 4] tensor (argument 1)")
def square_tensor_with_nothing_else(fixed):
    x = matrix(4, 4).t()
    ext.sums_along_rows(x.contiguous() if fixed else x)  # CULPRIT


@faulty("strides-ignored", "bound.row_sums treats a transposed float32[6, 4] tensor (argument 1)")
def tensor_with_the_wrong_flag(fixed):
    ext.row_sums(matrix().t(), fixed)  # CULPRIT


@faulty("strides-ignored", "bound.running_sums_into_like treats a transposed float32[6, 4] tensor (argument 1)")
def rows_read_rightly_and_written_to_empty_like(fixed):
    x = matrix().t()
    ext.running_sums_into_like(x.contiguous() if fixed else x)  # CULPRIT


@legal
def kernels_on_tensors_that_know_the_layout():
    for x in (by_column(matrix()), by_column(matrix(5, 5))):
        assert torch.equal(ext.gather_rows(x, *x.stride()), x)
        assert torch.equal(ext.gather_by_column(x, x.stride(1)), x)
    x = by_column(matrix())
    assert torch.equal(ext.sums_by_column(x), x.sum(1))
    assert torch.equal(ext.row_sums(x, True), x.sum(1))


@noted("strides-ignored", "total takes a transposed float32[3, 10] tensor (argument 1) in the order")
def two_columns_of_a_column_major_matrix():
    x = by_column(matrix(3, 10))
    assert lib.total(x.data_ptr(), 3, 9) == x[:, 1:3].sum()  # CULPRIT


@noted("strides-ignored", "product takes a transposed float32[4, 4] tensor (argument 1) in the order")
def product_of_square_transposes_in_reverse_order():
    a, b, out = matrix(4, 4).t(), matrix(4, 4).square().t(), torch.empty(4, 4).t()
    lib.product(b.data_ptr(), a.data_ptr(), out.data_ptr(), 4, 4, 4)  # CULPRIT
    assert torch.equal(out, a @ b)


@legal
def stencil_on_an_interior():
    inner, out = matrix(7, 8).square()[1:-1, 1:-1], torch.zeros(5, 6)
    lib.smooth(inner.data_ptr(), out.data_ptr(), 5, 6, 8)


@noted("strides-ignored", "smooth reads memory beside the elements of a strided float32[7, 6] tensor (argument 1)")
def stencil_on_the_first_rows_of_an_interior():
    inner, out = matrix(9, 8).square()[1:-1, 1:-1], torch.zeros(2, 6)
    lib.smooth(inner.data_ptr(), out.data_ptr(), 2, 6, 8)  # CULPRIT


@faulty("strides-ignored", "count_positive treats a strided float32[7, 3] tensor (argument 1)")
def crop_behind_an_address(fixed):
    crop = matrix(9, 8)[1:-1, 2:5]
    crop = crop.contiguous() if fixed else crop
    lib.count_positive(crop.data_ptr(), crop.numel())  # CULPRIT
