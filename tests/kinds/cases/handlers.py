"""The fault handler, beside the program's own and beside kernels that read whole vectors."""

import ctypes
import mmap
import os
import threading

import numpy as np
import torch
from support import kernels
from support.cases import faulty, legal, unchecked

SETUPS = ["default", "gvisor"]

lib, blas = kernels.load("effects.c"), kernels.load("openblas_like.c")
JUMPS_OUT, UNPROTECTS, EXITS, RETIRES = range(4)


@legal
def handler_that_jumps_out():
    lib.install_handler(JUMPS_OUT)
    assert [lib.is_readable(address) for address in (8, 1 << 30, id(None), 8)] == [0, 0, 1, 0]
    lib.leave(0)


@legal
def threads_that_fault_on_purpose_at_once():
    lib.install_handler(JUMPS_OUT)
    threads = [threading.Thread(target=lambda: [lib.is_readable(8) for _ in range(500)]) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))


@legal
def handler_that_unprotects_a_tensor():
    lib.install_handler(UNPROTECTS)
    x = torch.zeros(3 * mmap.PAGESIZE, dtype=torch.uint8)
    lib.write_through_protection(x.data_ptr() + -x.data_ptr() % mmap.PAGESIZE)
    assert x.sum() == 7


@faulty("out-of-bounds-write", "fill_window wrote just past the end of a float32[16] tensor")
def overrun_after_a_jump(fixed):
    lib.install_handler(JUMPS_OUT)
    lib.is_readable(8)
    x = torch.zeros(16)
    lib.fill_window(x.data_ptr(), 0, 16 if fixed else 17)  # CULPRIT


@faulty("wild-access", "fill_window wrote to a null pointer", on="default")
@faulty("wild-access", "fill_window accessed a null pointer", on="gvisor")
def handler_that_aborts(fixed):
    lib.install_handler(JUMPS_OUT)
    lib.is_readable(8)
    lib.fill_window(None, 0, 0 if fixed else 1)  # CULPRIT


@faulty("wild-access", "fill_window wrote to a null pointer", on="default")
@faulty("wild-access", "fill_window accessed a null pointer", on="gvisor")
def handler_that_exits(fixed):
    lib.install_handler(EXITS)
    lib.fill_window(None, 0, 0 if fixed else 1)  # CULPRIT


@faulty("wild-access", "fill_window wrote to a null pointer", on="default")
@faulty("wild-access", "fill_window accessed a null pointer", on="gvisor")
def handler_that_takes_itself_off(fixed):
    lib.install_handler(RETIRES)
    lib.fill_window(None, 0, 0 if fixed else 1)  # CULPRIT


@faulty("out-of-bounds-write", "fill_on_threads wrote ... past the end of a float32[16] tensor")
def workers_that_fault_at_once(fixed):
    x = torch.zeros(16)
    lib.fill_on_threads(x.data_ptr(), 16 if fixed else 17, 8)  # CULPRIT


@faulty("out-of-bounds-write", "slow_increment wrote just past the end of a float32[16] tensor")
def long_way_from_read_to_write(fixed):
    x = torch.zeros(16)
    lib.slow_increment(x.data_ptr(), 15 if fixed else 16)  # CULPRIT


@faulty("out-of-bounds-read", "total_if_readable read just past the end of a float32[16] tensor")
def plain_read(fixed):
    x = torch.zeros(16)
    lib.total_if_readable(os.fsencode(__file__), x.data_ptr(), 16 if fixed else 17)  # CULPRIT


@faulty("use-after-free", "NumPy wrote to a float32[16] tensor that was freed")
def write_to_freed_memory(fixed):
    x = torch.zeros(16)
    address, x = x.data_ptr(), x if fixed else None
    np.ctypeslib.as_array((ctypes.c_float * 16).from_address(address))[3] = 1  # CULPRIT


@legal
@unchecked("whole vectors")
def whole_last_vector():
    for n in (256, 256, 9):
        x = torch.ones(n)
        assert blas.last_element(x.data_ptr(), n) == 1


@faulty("out-of-bounds-read", "last_element read just past the end of a float32[9] tensor (argument 1)")
def count_too_large_for_a_blas(fixed):
    x = torch.ones(9)
    blas.last_element(x.data_ptr(), 9 if fixed else 10)  # CULPRIT


@faulty("out-of-bounds-write", "double_last_vector wrote just past the end of a float32[256] tensor")
def blas_that_writes_its_whole_vector_back(fixed):
    x = torch.ones(256)
    blas.double_last_vector(x.data_ptr(), 253 if fixed else 256)  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[256] tensor")
def write_after_a_whole_vector(fixed):
    x = torch.ones(256)
    blas.last_element(x.data_ptr(), 256)
    ctypes.memset(x.data_ptr(), 0, 1024 if fixed else 1040)  # CULPRIT


@faulty("out-of-bounds-read", "string_at read just past the end of a float32[256] tensor")
def read_after_a_whole_vector(fixed):
    x = torch.ones(256)
    blas.last_element(x.data_ptr(), 256)
    ctypes.string_at(x.data_ptr(), 1024 if fixed else 1040)  # CULPRIT
