"""dtype-mismatch."""

import ctypes

import cffi
import numpy as np
import torch
from support import build
from support.cases import faulty, legal, noted

FLOATS = ctypes.POINTER(ctypes.c_float)


class Job(ctypes.Structure):
    _fields_ = (("n", ctypes.c_int64), ("out", FLOATS))


def declared(name, *argtypes):
    function = ctypes.CDLL(build.plain_path())[name]
    function.argtypes = [*argtypes, ctypes.c_int64, ctypes.c_int64]
    return function


def through_cffi(declaration):
    ffi = cffi.FFI()
    ffi.cdef(declaration)
    return ffi, ffi.dlopen(build.plain_path())


@faulty("dtype-mismatch", "total takes argument 1 as `c_float *`, but is given a float64[8] tensor")
def doubles_as_floats(fixed):
    x = torch.ones(8, dtype=torch.float32 if fixed else torch.float64)
    declared("total", FLOATS)(ctypes.cast(x.data_ptr(), FLOATS), 0, 8)  # CULPRIT


@faulty("dtype-mismatch", "total takes argument 1 as `c_float *`, but is given an int32[8] tensor")
def integers_of_the_same_size(fixed):
    x = np.ones(8, np.float32 if fixed else np.int32)
    declared("total", FLOATS)(x.ctypes.data_as(FLOATS), 0, 8)  # CULPRIT


@faulty("dtype-mismatch", "total takes argument 1 as `c_float *`, but is given a bfloat16[64] tensor")
def halves_come_before_the_overrun(fixed):
    x = torch.ones(64, dtype=torch.float32 if fixed else torch.bfloat16)
    if fixed or x.dtype == torch.bfloat16:
        declared("total", FLOATS)(ctypes.cast(x.data_ptr(), FLOATS), 0, 64 if fixed else 32)  # CULPRIT


@faulty("dtype-mismatch", "total takes argument 1 as `c_float *`, but is given a float16[64] tensor")
@faulty("out-of-bounds-read", "total read", "total takes argument 1 as `c_float *`", "convert it first")
def overrun_is_put_down_to_the_dtype(fixed):
    x = torch.ones(64, dtype=torch.float32 if fixed else torch.float16)
    declared("total", FLOATS)(ctypes.cast(x.data_ptr(), FLOATS), 0, 64)  # CULPRIT


@faulty("dtype-mismatch", "run_job takes argument 1 as `c_float *`, but is given an int64[4] tensor")
def field_of_a_struct(fixed):
    x = torch.zeros(4, dtype=torch.float32 if fixed else torch.int64)
    build.plain().run_job(ctypes.byref(Job(4, ctypes.cast(x.data_ptr(), FLOATS))))  # CULPRIT


@faulty("dtype-mismatch", "total takes argument 1 as `float *`, but is given a float64[8] tensor")
def void_pointer_given_to_a_cffi_declaration(fixed):
    ffi, lib = through_cffi("double total(const float *, int64_t, int64_t);")
    x = torch.ones(8, dtype=torch.float32 if fixed else torch.float64)
    lib.total(ffi.cast("void *", x.data_ptr()), 0, 8)  # CULPRIT


@faulty("dtype-mismatch", "total takes argument 1 as `float *`, but is given a float64[8] tensor")
def array_lent_to_cffi(fixed):
    ffi, lib = through_cffi("double total(const float *, int64_t, int64_t);")
    lib.total(ffi.from_buffer("float[]", np.ones(8, np.float32 if fixed else np.float64)), 0, 8)  # CULPRIT


@faulty("dtype-mismatch", "run_job takes argument 1 as `float *`, but is given a float64[4] tensor")
def field_of_a_cffi_struct(fixed):
    ffi, lib = through_cffi("struct job { int64_t n; float *out; }; void run_job(struct job *);")
    x = torch.zeros(4, dtype=torch.float32 if fixed else torch.float64)
    lib.run_job(ffi.new("struct job *", [4, ffi.cast("float *", x.data_ptr())]))  # CULPRIT


@legal
def declarations_that_fit():
    pairs = [
        (torch.complex64, ctypes.c_float),
        (torch.int32, ctypes.c_uint32),
        (torch.float16, ctypes.c_uint16),
        (torch.float64, ctypes.c_char),
        (torch.float32, ctypes.c_uint8),
        (torch.bool, ctypes.c_uint8),
        (torch.uint8, ctypes.c_float),
    ]
    for dtype, element in pairs:
        x, pointer = torch.zeros(16, dtype=dtype), ctypes.POINTER(element)
        declared("total", pointer)(ctypes.cast(x.data_ptr(), pointer), 0, 2)


@legal
def view_of_another_dtype():
    x = torch.zeros(8, dtype=torch.float64)
    x.data_ptr()
    declared("total", FLOATS)(ctypes.cast(x.view(torch.float32).data_ptr(), FLOATS), 0, 16)


@noted("dtype-mismatch", "total takes argument 1 as `c_uint *`, but is given a float32[8] tensor")
def floats_as_unsigned_words(fixed):
    x, words = torch.ones(8), ctypes.POINTER(ctypes.c_uint32)
    x = x.view(torch.int32) if fixed else x
    declared("total", words)(ctypes.cast(x.data_ptr(), words), 0, 8)  # CULPRIT
