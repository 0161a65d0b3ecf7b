"""use-after-free, bad-metadata and wild-access, mostly on memory that a tensor does not own."""

import array
import ctypes
import mmap
import tempfile

import cffi
import numpy as np
import torch
from support import build
from support.cases import faulty, legal

lib, ext = build.plain(), build.extension()


@faulty("use-after-free", "bound.blob returned a float32[500] tensor over memory that it has freed")
def from_blob_over_a_local_vector(fixed):
    ext.blob(500, fixed)  # CULPRIT


@faulty("use-after-free", "bound.stack_blob returned ... over a local variable of a function that has returned")
def from_blob_over_the_stack(fixed):
    ext.stack_blob(fixed)  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[64] tensor over memory that native code has freed")
def from_blob_outlives_its_owner(fixed):
    grid = ext.Grid()
    cells = grid.as_tensor()
    grid = grid if fixed else None
    cells.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[32] tensor over memory that native code has freed")
def buffer_of_a_c_library(fixed):
    address = lib.make_buffer(32)
    x = torch.frombuffer((ctypes.c_float * 32).from_address(address), dtype=torch.float32)
    x = x.clone() if fixed else x
    lib.drop_buffer(address)
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used ... over an array.array that has since been resized or closed")
def array_that_grew(fixed):
    samples = array.array("f", [1] * 300)
    x = torch.frombuffer(samples, dtype=torch.float32)
    samples.extend([0] * 500_000)
    x = torch.frombuffer(samples, dtype=torch.float32) if fixed else x
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used ... over a mmap.mmap that has since been resized or closed")
def mapping_that_was_closed(fixed):
    with mmap.mmap(-1, 4096) as mapping:
        x = torch.frombuffer(mapping, dtype=torch.float32)
        x = x.clone() if fixed else x
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum read a float32[16] tensor that was moved")
def dlpack_after_resize(fixed):
    x = torch.ones(16)
    exported = torch.from_dlpack(x)
    exported = exported.clone() if fixed else exported
    x.resize_(4096)
    exported.sum()  # CULPRIT


@legal
def from_blob_with_a_deleter():
    for _ in range(200):
        assert ext.blob_with_deleter(50).sum() == 0


@legal
def buffer_changed_in_place():
    data = bytearray(8)
    x = torch.frombuffer(data, dtype=torch.uint8)
    data[:4] = b"\1\2\3\4"
    assert x.sum() == 10


@faulty("bad-metadata", "bound.view_of returned a float32[20] tensor that needs 80 bytes of a 40-byte storage")
def result_larger_than_its_storage(fixed):
    ext.view_of(torch.ones(10), 10 if fixed else 20)  # CULPRIT


@faulty("bad-metadata", "aten::add read a float32[100] tensor that needs 400 bytes of a 200-byte storage")
def storage_that_shrank(fixed):
    x = torch.ones(100)
    x.untyped_storage().resize_(200)
    (x[:50] if fixed else x).add(1)  # CULPRIT


@faulty("bad-metadata", "bound.fill read a float32[8] tensor whose storage has been released")
def released_storage_given_to_an_extension(fixed):
    x = torch.ones(8)
    x.untyped_storage().resize_(32 if fixed else 0)
    ext.fill(x, 8)  # CULPRIT


@legal
def released_storage_used_for_its_shape():
    x = torch.ones(4, 4, requires_grad=True)
    x.untyped_storage().resize_(0)
    assert torch.zeros_like(x).shape == x.new_ones(4, 4).shape == x.detach().shape == torch.empty_like(x).shape
    assert torch.ones(16).view_as(x).type_as(x).sum() == 16
    assert x.to(torch.float32) is x and x.contiguous() is x and ext.first_stride(x) == 4


@faulty("wild-access", "total read a null pointer")
def null_pointer(fixed):
    x = torch.ones(4, device="cpu" if fixed else "meta")
    lib.total(x.data_ptr(), 0, 4)  # CULPRIT


@faulty("wild-access", "total read a float32[4] tensor's address cut to 32 bits")
def truncated_pointer(fixed):
    x = torch.ones(4)
    ctypes.CDLL(build.plain_path()).total(ctypes.c_void_p(x.data_ptr()) if fixed else x.data_ptr(), 0, 4)  # CULPRIT


@faulty("wild-access", "aten::add_ wrote to a float32[1024] tensor that is read-only")
def read_only_mapping(fixed):
    mapping = mmap.mmap(-1, 4096, access=mmap.ACCESS_WRITE if fixed else mmap.ACCESS_READ)
    torch.frombuffer(mapping, dtype=torch.float32).add_(1)  # CULPRIT


@faulty("wild-access", "aten::sum read a float32[10000] tensor whose mapped file no longer has those bytes")
def shortened_file(fixed):
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(40_000)
        x = torch.from_file(file.name, shared=True, size=10_000)
        file.truncate(40_000 if fixed else 0)
        x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[300] tensor over memory that native code has freed")
def memory_of_cffi(fixed):
    ffi = cffi.FFI()
    owner = ffi.new("float[]", 300)
    x = torch.frombuffer(ffi.buffer(ffi.cast("float *", owner), 1200), dtype=torch.float32)
    if not fixed:
        del owner
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[400] tensor over memory that native code has freed")
def memory_of_a_ctypes_array(fixed):
    owner = (ctypes.c_float * 400)()
    x = torch.frombuffer(type(owner).from_address(ctypes.addressof(owner)), dtype=torch.float32)
    if not fixed:
        del owner
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[400] tensor over memory that native code has freed")
def freed_from_python(fixed):
    pointer = ctypes.cast(lib.make_buffer(400), ctypes.POINTER(ctypes.c_float))
    x = torch.from_numpy(np.ctypeslib.as_array(pointer, (400,)))
    x = x.clone() if fixed else x
    ctypes.CDLL(None).free(pointer)
    x.sum()  # CULPRIT


@faulty("use-after-free", "total read a float32[100] tensor whose memory has been unmapped")
def address_of_shared_memory(fixed):
    x = torch.ones(100).share_memory_()
    address = x.data_ptr()
    if not fixed:
        del x
    lib.total(address, 0, 100)  # CULPRIT


@faulty("bad-metadata", "total read a float32[8] tensor whose storage has been released")
def address_of_a_released_storage(fixed):
    x = torch.ones(8)
    x.untyped_storage().resize_(32 if fixed else 0)
    lib.total(x.data_ptr(), 0, 8)  # CULPRIT


@faulty("bad-metadata", "numpy() read a float32[8] tensor whose storage has been released")
def array_of_a_released_storage(fixed):
    x = torch.ones(8)
    x.untyped_storage().resize_(32 if fixed else 0)
    x.numpy()  # CULPRIT
