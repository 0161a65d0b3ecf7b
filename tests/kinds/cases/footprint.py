"""What a correct program could notice of the allocator, and the faults that must still be found where it holds back."""

import _ctypes
import ctypes
import itertools
import mmap
import os
import resource
import time
from pathlib import Path

import numpy as np
import torch
from support import build
from support.cases import faulty, legal, unchecked

lib = build.plain()
OWNER = str(build.build("owner.cpp", "c++", "-fno-builtin"))
MB = 1 << 20
ARRAY_FLAGS, OWNS_DATA = 64, 4  # Where they are in a PyArrayObject, and NPY_ARRAY_OWNDATA.
HOARD = 12_000  # More small tensors than get a page each.


def status(field):
    """In bytes: 0 is the address space, 1 resident memory and 5 data."""
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


@legal
def zeros_stay_out_of_memory_when_their_places_are_reused():
    before = status(1)
    for size in (MB, MB, 3 * MB, 3 * MB, 512 * MB):
        arrays = [np.zeros(size, np.uint8) for _ in range(min(60, 1024 * MB // size))]
        assert status(1) - before < 16 * MB
        del arrays


@legal
def zeros_stay_out_of_memory_when_they_are_cut():
    array = np.zeros(256 * MB, np.uint8)
    array[5] = 7
    before = status(1)
    array.resize(200 * MB, refcheck=False)
    assert status(1) - before < 16 * MB and array[:8].tolist() == [0, 0, 0, 0, 0, 7, 0, 0]


@legal
def arrays_are_aligned_no_further_than_malloc_does():
    sizes = [*range(1, 200), 4096, 65536, 4 * MB, 4 * MB + 16, 4 * MB + 48]
    for make in (np.empty, np.zeros):
        assert {make(size, np.uint8).ctypes.data % 32 for size in sizes} == {16}
    assert {np.empty(size, np.uint8).ctypes.data % 64 for size in sizes[-3:]} == {16}
    assert {torch.empty(size, dtype=torch.uint8).data_ptr() % 64 for size in sizes} == {0}


@legal
@unchecked("some small tensors")
def hoards_keep_their_values_and_alignment():
    tensors = [torch.full((1 + i % 40,), i) for i in range(HOARD)]
    arrays = [np.full(1 + i % 40, i) for i in range(3000)]
    del tensors[::2], arrays[::2]
    zeros = [np.zeros(1 + i % 40, int) for i in range(8000)]
    for array in arrays[-50:]:
        array.resize(len(array) + 3, refcheck=False)
    assert not any(array.any() for array in zeros)
    assert all((x == 2 * i + 1).all() and x.data_ptr() % 64 == 0 for i, x in enumerate(tensors))
    assert all(x[0] == 2 * i + 1 and x.ctypes.data % 32 == 16 for i, x in enumerate(arrays))


@legal
def a_hoard_takes_little_memory_and_gives_it_back():
    _crowd = [torch.zeros(1) for _ in range(HOARD)]
    before = status(1)
    hoard = [torch.zeros(250) for _ in range(30_000)]
    held = status(1) - before
    del hoard
    assert held < 30_000 * 2000 and status(1) - before < held - 30_000 * 800


@legal
def a_hoard_of_arrays_takes_little_memory():
    _crowd = [np.zeros(1) for _ in range(HOARD)]
    before = status(1)
    _hoard = [np.full(4, i) for i in range(40_000)]
    assert status(1) - before < 40_000 * 550


@faulty("out-of-bounds-write", "fill wrote just past the end of a float32[4] tensor")
def overrun_in_a_hoard(fixed):
    hoard = [torch.zeros(4) for _ in range(HOARD)]
    lib.fill(hoard[-7].data_ptr(), 0, 4 if fixed else 5, 1)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote 4 bytes before the start of a float32[4] NumPy array")
def underrun_in_a_hoard_of_arrays(fixed):
    hoard = [np.zeros(4, np.float32) for _ in range(HOARD)]
    lib.fill(hoard[-7].ctypes.data, 0 if fixed else -1, 4, 1)  # CULPRIT


@faulty("out-of-bounds-read", "total read just past the end of a float32[16] tensor")
def overread_beside_a_hoard(fixed):
    _hoard = [torch.zeros(4) for _ in range(HOARD)]
    x = torch.ones(16)
    lib.total(x.data_ptr(), 0, 16 if fixed else 17)  # CULPRIT


@faulty("use-after-free", "total read a float32[16] tensor that was freed")
def use_after_free_beside_a_hoard(fixed):
    _hoard = [torch.zeros(4) for _ in range(HOARD)]
    x = torch.ones(16)
    lib.total((x if fixed else x + 1).data_ptr(), 0, 16)  # CULPRIT


@faulty("out-of-bounds-write", "fill wrote 45,056 bytes past the end of a float32[64, 1024] tensor")
def overrun_by_many_rows_among_many_tensors(fixed):
    tables = [torch.zeros(64, 1024) for _ in range(1500)]
    row = 63 if fixed else 75
    lib.fill(tables[-2].data_ptr(), 1024 * row, 1024 * row + 4, 1)  # CULPRIT


def fill_up_under(limit, field):
    """As much fits as would without tensorsan, also after memory has been freed."""
    torch.set_num_threads(1)
    resource.setrlimit(limit, (status(field) + 400 * MB, resource.RLIM_INFINITY))
    for size, count in ((MB, 330), (40 * MB, 8), (3 * MB, 110), (64, 20_000), (100_000, 3000)):
        mmap.mmap(-1, 320 * MB, flags=mmap.MAP_PRIVATE).close()
        tensors = [torch.zeros(size, dtype=torch.uint8) for _ in range(count)]
        assert all(x.data_ptr() for x in tensors[:400])
        del tensors


@legal
def under_a_limit_on_address_space():
    fill_up_under(resource.RLIMIT_AS, 0)


@legal
def under_a_limit_on_data():
    fill_up_under(resource.RLIMIT_DATA, 5)


@legal
def under_a_limit_that_comes_late():
    limit = status(0) + 800 * MB
    for size in (MB, 2 * MB):
        arrays = [np.zeros(size, np.uint8) for _ in range(1500)]
        del arrays
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    np.zeros(5 * MB, np.uint8)
    mmap.mmap(-1, 600 * MB, flags=mmap.MAP_PRIVATE).close()


@faulty("out-of-bounds-read", "total read just past the end of a float32[16384] tensor")
def overread_among_many_tensors_under_a_limit(fixed):
    resource.setrlimit(resource.RLIMIT_AS, (status(0) + 2000 * MB, resource.RLIM_INFINITY))
    for _ in range(2):
        rows = None
        rows = [torch.zeros(16_384) for _ in range(2500)]
    lib.total(rows[-1].data_ptr(), 0, 16_384 if fixed else 16_385)  # CULPRIT


@faulty("use-after-free", "aten::sum used a float32[32] tensor over memory that native code has freed")
def first_of_many_borrowed_buffers(fixed):
    addresses = [lib.make_buffer(32) for _ in range(150)]
    tensors = [torch.frombuffer((ctypes.c_float * 32).from_address(a), dtype=torch.float32) for a in addresses]
    lib.drop_buffer(addresses[0])
    tensors[1 if fixed else 0].sum()  # CULPRIT


@faulty("use-after-free", "this line freed a float32[6] tensor that was freed already")
def double_free(fixed):
    x = torch.zeros(6)
    words = (ctypes.c_size_t * 8).from_address(x.untyped_storage()._cdata)
    data = ctypes.c_void_p(ctypes.addressof(words) + 8 * list(words).index(x.data_ptr()))
    if not fixed:
        ctypes.CDLL(OWNER).call_deleter(data)
    del x  # CULPRIT


@legal
def result_over_the_stack_of_a_caller():
    def use(address):
        x = torch.frombuffer((ctypes.c_float * 8).from_address(address), dtype=torch.float32)
        sums.append(build.extension().view_of(x, 3).sum())

    sums = []
    ctypes.CDLL(OWNER).with_local(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(use))
    assert sums == [6]


@legal
def data_that_native_code_takes_over_and_frees():
    for free in (ctypes.CDLL(OWNER).by_free, ctypes.CDLL(None).free):
        array = np.ones(40)
        flags = ctypes.c_int.from_address(id(array) + ARRAY_FLAGS)
        flags.value &= ~OWNS_DATA
        assert not array.flags.owndata
        free(ctypes.c_void_p(array.ctypes.data))


@legal
def borrowed_memory_freed_through_the_tensor_s_address():
    for _ in range(3):
        x = torch.frombuffer((ctypes.c_float * 32).from_address(lib.make_buffer(32)), dtype=torch.float32)
        lib.drop_buffer(x.data_ptr())


@legal
def memoryview_that_was_released():
    data = bytearray(b"\1" * 64)
    with memoryview(data) as view:
        x = torch.frombuffer(view, dtype=torch.uint8)
    assert x.sum() == 64


@faulty("use-after-free", "aten::sum used a float32[32] tensor over memory that native code has freed")
def library_that_was_loaded_again(fixed):
    for last in (False, False, True):
        owner = ctypes.CDLL(OWNER)
        owner.by_new.restype = ctypes.c_void_p
        address = ctypes.c_void_p(owner.by_new(32))
        x = torch.frombuffer((ctypes.c_float * 32).from_address(address.value), dtype=torch.float32)
        x = x if last and not fixed else x.clone()
        owner.by_delete(address)
        x.sum()  # CULPRIT
        _ctypes.dlclose(owner._handle)
        assert os.path.basename(OWNER) not in Path("/proc/self/maps").read_text()


@legal
@unchecked("only a sample")
def protection_is_rationed_by_counts():
    """The same blocks are protected however long the loop takes, and so the same ones are not reused at once."""

    def reuses(pause):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            addresses = []
            for step in range(2500):
                x = torch.zeros(20_000)
                addresses.append(x.data_ptr())
                lib.keep(addresses[-1])
                del x
                time.sleep(pause if step % 500 == 0 else 0)
            os.write(writing, bytes(a == b for a, b in itertools.pairwise(addresses)))
            os._exit(0)
        os.waitpid(child, 0)
        return os.read(reading, 4096)

    assert reuses(0) == reuses(0.05)
