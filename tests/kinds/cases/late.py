"""Faults late in a run, in memory that has no guard pages, so that only a repeat of the very call can show them."""

import ctypes
import mmap
import os
import tempfile

import numpy as np
import torch
from support import build, kernels
from support.cases import checked, faulty, legal, unchecked

from tensorsan.watch.replay import sandbox, schedule

lib, plain = kernels.load("effects.c"), build.plain()
STEPS, BAD_STEP = 40, 21


def steps(fixed):
    return (step == BAD_STEP and not fixed for step in range(STEPS))


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[9] tensor (argument 1)")
def length_in_bytes(fixed):
    for is_bad in steps(fixed):
        x = torch.zeros(9).share_memory_()
        ctypes.memset(x.data_ptr(), 1, 40 if is_bad else 36)  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[9] tensor (argument 1)")
def length_in_bytes_that_varies(fixed):
    for step, is_bad in enumerate(steps(fixed)):
        x = torch.zeros(9).share_memory_()
        ctypes.memset(x.data_ptr(), 1, 40 if is_bad else 20 + step % 9)  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[8] tensor (argument 1)")
def one_short_tensor_among_many_shapes(fixed):
    for step, is_bad in enumerate(steps(fixed)):
        x = torch.zeros(8 if is_bad else 10 + step).share_memory_()
        ctypes.memset(x.data_ptr(), 1, 36)  # CULPRIT


@faulty("out-of-bounds-write", "fill_window wrote just past the end of a float32[100] tensor (argument 1)")
def offset_and_count(fixed):
    x = torch.frombuffer(bytearray(400), dtype=torch.float32)
    for step, is_bad in enumerate(steps(fixed)):
        lib.fill_window(x.data_ptr(), 71 if is_bad else step + 1, 30)  # CULPRIT


@faulty("out-of-bounds-write", "fill_rows wrote ... past the end of a float32[100] tensor (argument 1)")
def rows_and_columns(fixed):
    with tempfile.NamedTemporaryFile() as file:
        x = torch.from_file(file.name, shared=True, size=100)
        for step, is_bad in enumerate(steps(fixed)):
            lib.fill_rows(x.data_ptr(), 11 if is_bad else 2 + step % 7, 10)  # CULPRIT


@faulty("out-of-bounds-write", "fill_percent wrote ... past the end of a float32[1000] tensor (argument 1)")
def number_that_is_no_size(fixed):
    x = torch.zeros(1000).share_memory_()
    for is_bad in steps(fixed):
        lib.fill_percent(x.data_ptr(), 101 if is_bad else 100)  # CULPRIT


@faulty("out-of-bounds-read", "pick read just past the end of a float32[10] tensor (argument 1)")
def index_in_a_shared_tensor(fixed):
    table, out = torch.ones(10), torch.zeros(3)
    for is_bad in steps(fixed):
        rows = torch.tensor([1, 2, 10 if is_bad else 9]).share_memory_()
        plain.pick(table.data_ptr(), rows.data_ptr(), out.data_ptr(), 3)  # CULPRIT


@faulty("out-of-bounds-write", "Painter.paint wrote just past the end of a float64[5] ... (argument 1)")
def mapped_array(fixed):
    with tempfile.NamedTemporaryFile() as file:
        array = np.lib.format.open_memmap(file.name, "w+", np.float64, (5,))
        for is_bad in steps(fixed):
            build.cython_module().Painter().paint(array, 6 if is_bad else 5)  # CULPRIT


@faulty("out-of-bounds-write", "Painter.paint wrote just past the end of a float64[5] ... (argument 1)")
def array_over_shared_memory(fixed):
    array = np.ndarray(5, np.float64, memoryview(mmap.mmap(-1, 40)))
    for is_bad in steps(fixed):
        build.cython_module().Painter().paint(array, 6 if is_bad else 5)  # CULPRIT


@legal
@unchecked("cannot be moved")
def array_over_a_part_of_shared_memory():
    build.cython_module().Painter().paint(np.ndarray(5, np.float64, mmap.mmap(-1, 80)), 10)


@legal
@unchecked("the budget for repeating calls ran out")
def more_lines_than_the_budget_allows():
    x = torch.zeros(1 << 25)
    source = "lib.linger_in_copy(x.data_ptr(), 0, 0)\n" * 10
    exec(source, {"lib": lib, "x": x})


@faulty("out-of-bounds-write", "fill_as_told wrote just past the end of a float32[9] tensor (argument 1)")
def length_in_the_data(fixed):
    for is_bad in steps(fixed):
        x = torch.full((9,), 9.0 if is_bad else 8.0).share_memory_()
        lib.fill_as_told(x.data_ptr())  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of ... (argument 1)")
def address_with_an_offset(fixed):
    for step, is_bad in enumerate(steps(fixed)):
        x = torch.zeros(9).share_memory_()
        ctypes.memset(x.data_ptr() + (24 if is_bad else 4 + step % 5 * 4), 1, 16)  # CULPRIT


@faulty("out-of-bounds-read", "pick_by_hash read ... before the start of a float32[61] tensor")
def hash_that_overflows(fixed):
    table, out = torch.ones(61), torch.zeros(2)
    for step in range(STEPS):
        keys = torch.tensor([100, 100 if fixed or step < BAD_STEP else 40_000], dtype=torch.int32)
        plain.pick_by_hash(table.data_ptr(), keys.data_ptr(), out.data_ptr(), 2, 61)  # CULPRIT


@legal
@checked("repeat")
def table_with_the_bytes_of_a_redzone():
    table, out = torch.full((61 * 4,), 0xA5, dtype=torch.uint8).view(torch.float32), torch.zeros(2)
    keys = torch.tensor([100, 7], dtype=torch.int32)
    for _ in range(5 * STEPS):
        plain.pick_by_hash(table.data_ptr(), keys.data_ptr(), out.data_ptr(), 2, 61)
    return out.tolist()


@legal
def neighbour_in_one_mapping_is_written_too():
    first, second = (
        torch.frombuffer(page, dtype=torch.float32, count=9, offset=at)
        for page in [mmap.mmap(-1, 72)]
        for at in (0, 36)
    )
    for is_bad in steps(False):
        plain.twice(first.fill_(is_bad).data_ptr(), second.data_ptr(), 9)
    assert second.sum() == 0


@legal
@unchecked("earlier repeats took too long")
def function_whose_repeats_are_long():
    schedule.LONG_SECONDS = schedule.ALL_LONG_SECONDS = -1
    for x in (torch.zeros(9), torch.zeros(10)):
        lib.fill_window(x.data_ptr(), 0, 9)


@legal
@unchecked("a repeat of the call took too long")
def repeat_that_never_ends():
    sandbox.Sandbox.outcome.__defaults__ = (0.1,)  # Seconds.
    x = torch.zeros(9)
    lib.linger_in_copy(x.data_ptr(), os.getpid(), 10**9)
