"""Overruns and use after free that guard pages and canaries show by themselves."""

import ctypes
import threading

import numpy as np
import torch
from support import build
from support.cases import faulty, legal, setups

SETUPS = ["default", "light", "exact", "keep-going", "markers", "no-markers"]

lib, ext = build.plain(), build.extension()


@faulty("out-of-bounds-write", "fill wrote just past the end of a float32[9] tensor")
def one_past_inside_slack(fixed):
    x = torch.zeros(9)
    lib.fill(x.data_ptr(), 0, 9 if fixed else 10, 1)  # CULPRIT
    del x


@faulty("out-of-bounds-write", "fill_bytes wrote just past the end of a uint8[61] tensor")
def one_byte_past(fixed):
    x = torch.zeros(61, dtype=torch.uint8)
    lib.fill_bytes(x.data_ptr(), 0, 61 if fixed else 62)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote 4 bytes before the start of a float32[100] tensor")
def one_before(fixed):
    x = torch.zeros(100)
    lib.fill(x.data_ptr(), 0 if fixed else -1, 100, 1)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote 12,004 bytes before the start of a float32[37, 3001] tensor")
def row_before_a_large_tensor(fixed):
    x = torch.zeros(37, 3001)
    first = 0 if fixed else -3001
    lib.fill(x.data_ptr(), first, first + 5, 1)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote 5,759,360 bytes past the end of a float32[10, 16] tensor")
@setups("default", "light", "exact", "keep-going", "no-markers")  # Guards that are markers are narrow.
def far_beyond_a_small_table(fixed):
    tables = [torch.zeros(10, 16 + i) for i in range(50)]
    row = 5 if fixed else 90_000
    lib.fill(tables[0].data_ptr(), 16 * row, 16 * row + 16, 1)  # CULPRIT


@faulty("out-of-bounds-read", "total read just past the end of a float32[64] tensor")
def read_past(fixed):
    x = torch.ones(64)
    assert lib.total(x.data_ptr(), 0, 64 if fixed else 65) == 64  # CULPRIT


@faulty("out-of-bounds-write", "fill_in_parallel wrote ... past the end of a float32[4096] tensor")
def in_an_openmp_worker(fixed):
    x = torch.zeros(4096)
    lib.fill_in_parallel(x.data_ptr(), 4096 if fixed else 4200)  # CULPRIT


@faulty("out-of-bounds-write", "bound.fill wrote just past the end of a float32[5] tensor")
def in_a_thread(fixed):
    def work():
        ext.fill(torch.zeros(5), 5 if fixed else 6)  # CULPRIT

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@faulty("out-of-bounds-write", "fill wrote just past the end of a float32[7] NumPy array")
def numpy_array_made_in_a_thread(fixed):
    made = []
    thread = threading.Thread(target=lambda: made.append(np.zeros(7, np.float32)))
    thread.start()
    thread.join()
    lib.fill(made[0].ctypes.data, 0, 7 if fixed else 8, 1)  # CULPRIT


@faulty("out-of-bounds-write", "fill_kept wrote just past the end of a float32[5] tensor")
def through_an_address_kept_earlier(fixed):
    x = torch.zeros(5)
    lib.keep(x.data_ptr())
    lib.fill_kept(5 if fixed else 6)  # CULPRIT


@faulty("out-of-bounds-write", "bound.square_one_more wrote just past the end of a float32[3] tensor")
def in_an_output_that_the_extension_made(fixed):
    (ext.square if fixed else ext.square_one_more)(torch.ones(40)[:3])  # CULPRIT


@faulty("use-after-free", "fill wrote to a float32[32] tensor that was freed")
def write_after_many_other_frees(fixed):
    x = torch.zeros(32)
    address = x.data_ptr()
    x = x if fixed else None
    for _ in range(5000):
        torch.ones(32)
    lib.fill(address, 0, 32, 1)  # CULPRIT


@faulty("use-after-free", "total read a float32[8] tensor that was moved")
def after_the_storage_grew(fixed):
    x = torch.ones(8)
    address = x.data_ptr()
    x.untyped_storage().resize_(4000)
    lib.total(x.data_ptr() if fixed else address, 0, 8)  # CULPRIT


@faulty("use-after-free", "total read a float32[20000000] tensor that was freed")
def of_a_large_tensor(fixed):
    x = torch.zeros(20_000_000)
    address = (x if fixed else x + 1).data_ptr()
    lib.total(address, 10_000_000, 10_000_001)  # CULPRIT


@faulty("use-after-free", "total read a float32[12] NumPy array that was freed")
def of_a_temporary_array(fixed):
    doubles = np.ones(12)
    floats = doubles.astype(np.float32)
    address = (floats if fixed else doubles.astype(np.float32)).ctypes.data
    lib.total(address, 0, 12)  # CULPRIT


@faulty("use-after-free", "NumPy read a float32[16] tensor that was freed")
def through_an_array_laid_over_an_address(fixed):
    x = torch.ones(16)
    array = np.ctypeslib.as_array((ctypes.c_float * 16).from_address(x.data_ptr()))
    x = x if fixed else None
    array.sum()  # CULPRIT


@legal
def numpy_semantics_hold():
    np.ones(3_000_000)
    assert not np.zeros(3_000_000).any()
    np.ones(100)
    assert not np.zeros(100).any()
    grown = np.arange(10)
    for size in (1000, 400_000, 5):
        grown.resize(size, refcheck=False)
        assert grown[:5].tolist() == [0, 1, 2, 3, 4]
    assert np.fromiter(range(300_000), int).sum() == 299_999 * 150_000


@legal
def impossible_sizes_raise_the_usual_errors():
    for size in (1 << 38, 1 << 50):
        for make, error in ((torch.ones, RuntimeError), (np.ones, MemoryError)):
            try:
                make(size)
            except error as raised:
                assert "allocate" in str(raised)
            else:
                raise AssertionError("it was allocated")


@faulty("out-of-bounds-write", "add_into wrote just past the end of a float32[16] tensor")
def addition_that_reads_the_guard_page_first(fixed):
    x, out = torch.ones(17), torch.ones(17 if fixed else 16)
    lib.add_into(x.data_ptr(), out.data_ptr(), 17)  # CULPRIT


@faulty("use-after-free", "fill_kept wrote to a float32[5000] tensor that was freed")
def kept_address_freed_by_a_new_line_late_in_a_loop(fixed):
    for step in range(2000):
        x = torch.zeros(5000)
        lib.keep(x.data_ptr())
        if step == 1900 and not fixed:
            del x
        lib.fill_kept(10)  # CULPRIT


@faulty("use-after-free", "read a float32[100] NumPy array that was freed")
def array_resized_under_a_tensor(fixed):
    array = np.ones(100, np.float32)
    x = torch.tensor(array) if fixed else torch.from_numpy(array)
    array.resize(100_000, refcheck=False)
    x.sum()  # CULPRIT
