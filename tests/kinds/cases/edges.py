"""Accesses just outside a storage that reach no guard page, on each route and in memory that torch did not allocate."""

import ctypes

import cffi
import numba
import numpy as np
import torch
from support import build, kernels
from support.cases import faulty, legal, unchecked

lib, ext, typed = build.plain(), build.extension(), build.cython_module()
effects = kernels.load("effects.c")


class Job(ctypes.Structure):
    _fields_ = (("n", ctypes.c_int64), ("out", ctypes.c_void_p))


@faulty("out-of-bounds-read", "total read just past the end of a float32[9] tensor (argument 1)")
def one_past(fixed):
    x = torch.ones(9)
    lib.total(x.data_ptr(), 0, 9 if fixed else 10)  # CULPRIT


@faulty("out-of-bounds-read", "total read 4 bytes before the start of a float32[9] tensor (argument 1)")
def one_before_through_a_pointer_object(fixed):
    x = torch.ones(9)
    lib.total(ctypes.c_void_p(x.data_ptr()), 0 if fixed else -1, 9)  # CULPRIT


@faulty("out-of-bounds-read", "typed.differences read 4 bytes before the start of a float32[9] tensor (argument 1)")
def one_before_in_cython(fixed):
    typed.differences(torch.ones(9).numpy(), np.zeros(9, np.float32), 1 if fixed else 0)  # CULPRIT


@faulty("out-of-bounds-write", "Painter.paint wrote just past the end of a float64[5] NumPy array")
def one_past_in_a_cython_method(fixed):
    typed.Painter().paint(np.zeros(5), 5 if fixed else 6)  # CULPRIT


@faulty("out-of-bounds-read", "window read just past the end of a float32[11] tensor (argument 1)")
def one_past_in_numba(fixed):
    @numba.njit
    def window(x, n):
        return sum([x[i] + x[i + 1] for i in range(n)])

    window(torch.ones(11).numpy(), 10 if fixed else 11)  # CULPRIT


@faulty("out-of-bounds-read", "bound.square_backward read just past the end of a float32[6] tensor (argument 1)")
def short_argument_of_an_extension(fixed):
    ext.square_backward(torch.ones(7 if fixed else 6), torch.ones(7))  # CULPRIT


@faulty("out-of-bounds-write", "bound::fill_ wrote just past the end of a float32[3] tensor")
def operator_with_a_keyword(fixed):
    torch.ops.bound.fill_(torch.zeros(3), n=3 if fixed else 4)  # CULPRIT


@faulty("out-of-bounds-write", "bound.inner.fill wrote just past the end of a float32[3] tensor")
def function_of_a_submodule(fixed):
    ext.inner.fill(torch.zeros(3), 3 if fixed else 4)  # CULPRIT


@faulty("out-of-bounds-write", "bound.fill_all wrote just past the end of a float32[2] tensor")
def tensor_in_a_list(fixed):
    ext.fill_all([torch.zeros(3), torch.zeros(3 if fixed else 2)], 3)  # CULPRIT


@faulty("out-of-bounds-write", "run_job wrote just past the end of a float32[6] tensor")
def address_in_a_struct(fixed):
    x = torch.zeros(6)
    lib.run_job(ctypes.byref(Job(6 if fixed else 7, x.data_ptr())))  # CULPRIT


@faulty("out-of-bounds-read", "total read just past the end of ... (argument 1)")
def array_through_cffi(fixed):
    ffi = cffi.FFI()
    ffi.cdef("double total(const float *, int64_t, int64_t);")
    array = np.ones(9, np.float32)
    ffi.dlopen(build.plain_path()).total(ffi.from_buffer("float[]", array), 0, 9 if fixed else 10)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote just past the end of a float32[10] tensor (argument 1)")
def past_shared_memory(fixed):
    x = torch.zeros(10).share_memory_()
    lib.fill(x.data_ptr(), 0, 10 if fixed else 11, 1)  # CULPRIT


@faulty("out-of-bounds-write", "bound.fill wrote just past the end of a float32[10] tensor (argument 1)")
def past_a_bytearray(fixed):
    ext.fill(torch.frombuffer(bytearray(40), dtype=torch.float32), 10 if fixed else 11)  # CULPRIT


@legal
def end_pointers_and_interior_pointers():
    x = torch.ones(9)
    assert lib.total(x.data_ptr() + 36, -9, 0) == 9
    assert lib.total(x[4:].data_ptr(), -4, 5) == 9


@legal
def table_of_pointers_in_a_tensor():
    outs = [torch.zeros(5) for _ in range(3)]
    table = torch.tensor([out.data_ptr() for out in outs])
    lib.fill_each(table.data_ptr(), 3, 5)
    assert all((out == 4).all() for out in outs)


@faulty("out-of-bounds-write", "add_into wrote just past the end of a float32[10] tensor (argument 2)")
def addition_that_changes_no_byte(fixed):
    x, out = torch.zeros(11), torch.ones(11 if fixed else 10)
    lib.add_into(x.data_ptr(), out.data_ptr(), 11)  # CULPRIT


@faulty("out-of-bounds-write", "twice wrote just past the end of a float32[10] tensor (argument 2)")
def count_too_large_for_input_and_output(fixed):
    x, out = torch.ones(10), torch.zeros(10)
    lib.twice(x.data_ptr(), out.data_ptr(), 10 if fixed else 11)  # CULPRIT


@faulty("out-of-bounds-read", "pick read 4 bytes before the start of a float32[10] tensor (argument 1)")
def index_of_minus_one_at_a_late_step(fixed):
    table, out = torch.ones(10), torch.zeros(3)
    for step in range(40):
        rows = torch.tensor([1, 2, -1 if step == 21 and not fixed else 9])
        lib.pick(table.data_ptr(), rows.data_ptr(), out.data_ptr(), 3)  # CULPRIT


@faulty("out-of-bounds-read", "total read just past the end of a float32[41] tensor (argument 1)")
def count_that_grows_until_it_is_too_large(fixed):
    x = torch.ones(41)
    for end in range(1, 42 if fixed else 43):
        lib.total(x.data_ptr(), 0, end)  # CULPRIT


@faulty("out-of-bounds-read", "aten::sum read just past the end of a float32[20] tensor")
def windows_laid_over_an_array(fixed):
    windows = np.lib.stride_tricks.as_strided(torch.ones(20).numpy(), (17 if fixed else 18, 4), (4, 4))
    torch.from_numpy(windows).sum()  # CULPRIT


@legal
def surplus_windows_that_are_cut_off():
    windows = torch.from_numpy(np.lib.stride_tricks.as_strided(torch.ones(20).numpy(), (18, 4), (4, 4)))
    assert windows[:17].sum() + windows[torch.tensor([0])].sum() == 72


@legal
@unchecked("goes far astray")
def end_pointer_that_the_callee_has_kept():
    for x in (torch.zeros(9), torch.zeros(9).share_memory_()):
        effects.keep_end(x.data_ptr() + 36)
        effects.fill_to_kept_end(x.data_ptr())
        assert x.sum() == 9


@legal
def begin_and_end_of_shared_memory():
    x = torch.zeros(9).share_memory_()
    effects.fill_range(x.data_ptr(), ctypes.c_void_p(x.data_ptr() + 36))
    assert x.sum() == 9


@faulty("out-of-bounds-write", "fill wrote 4,056 bytes past the end of a float32[10] tensor (argument 1)")
def far_past_shared_memory(fixed):
    x = torch.zeros(10).share_memory_()
    lib.fill(x.data_ptr(), 0, 10 if fixed else 1 << 28, 1)  # CULPRIT
