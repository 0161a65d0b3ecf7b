"""use-after-free on shared and mapped memory, with the line that took it away."""

import ctypes
import mmap
import tempfile
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import torch
from support import own_memory
from support.cases import faulty, legal, setups

lib = own_memory.scratch()


def over(buffer):
    return torch.from_numpy(np.ndarray(16, np.float32, buffer))


def new_segment():
    segment = SharedMemory(create=True, size=4096)
    segment.unlink()
    return segment


@setups("default", "keep-going")
@faulty(
    "use-after-free", "aten::sum read a float32[16] tensor whose memory has been unmapped", "segment.close()", ".buf"
)
def segment_that_was_closed(fixed):
    segment = new_segment()
    x = over(segment.buf)
    x = x.clone() if fixed else x
    segment.close()
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::add_ ... has been unmapped", "del segment", "does not keep the `SharedMemory` open")
def segment_that_was_dropped(fixed):
    segment = new_segment()
    x = over(segment.buf)
    if not fixed:
        del segment
    x.add_(1)  # CULPRIT


@faulty("use-after-free", "aten::sum read ... has been unmapped", "shard._mmap.close()")
def memmap_whose_addresses_the_next_would_take(fixed):
    with tempfile.NamedTemporaryFile() as file:
        shard = np.memmap(file.name, np.float32, "w+", shape=1024)
        x = torch.from_numpy(shard.copy() if fixed else shard)
        shard._mmap.close()
        following = np.memmap(file.name, np.float32, "r+")
        x.sum()  # CULPRIT
        del following


@setups("default", "light")
@faulty("use-after-free", "NumPy read memory that has been unmapped", "move the use into the `with` block")
def array_after_its_block(fixed):
    with mmap.mmap(-1, 1 << 20) as mapping:
        array = np.ndarray(16, np.float32, mapping)
        array = array.copy() if fixed else array
    array.sum()  # CULPRIT


@faulty("use-after-free", "over a mmap.mmap that has since been resized or closed", "mapping.close()")
def frombuffer_after_close(fixed):
    mapping = mmap.mmap(-1, 4096)
    x = torch.frombuffer(mapping, dtype=torch.float32)
    if not fixed:
        mapping.close()
    x.sum()  # CULPRIT


@faulty("use-after-free", "aten::sum read ... has been unmapped", "again after `resize()`")
def part_that_resize_has_cut(fixed):
    with tempfile.TemporaryFile() as file:
        file.truncate(4 * mmap.PAGESIZE)
        mapping = mmap.mmap(file.fileno(), 0)
        x = torch.from_numpy(np.ndarray(16, np.float32, mapping, 0 if fixed else 2 * mmap.PAGESIZE))
        mapping.resize(mmap.PAGESIZE)
        x.sum()  # CULPRIT


@faulty("use-after-free", "put wrote to a float32[16] tensor whose memory has been unmapped", "del x")
def address_of_a_mapping_that_was_dropped(fixed):
    x = over(mmap.mmap(-1, 4096))
    address = x.data_ptr()
    if not fixed:
        del x
    lib.put(address, 0)  # CULPRIT


@faulty("use-after-free", "aten::sum read ... has been unmapped", "lib.unmap(")
def mapping_of_native_code(fixed):
    address = lib.map(4096)
    x = torch.frombuffer((ctypes.c_float * 16).from_address(address), dtype=torch.float32)
    x = x.clone() if fixed else x
    lib.unmap(address, 4096)
    x.sum()  # CULPRIT


@legal
def mappings_that_are_closed_after_their_use():
    total = 0
    for n in range(200):
        with mmap.mmap(-1, 4096) as mapping:
            x = over(mapping).fill_(n)
            total += float(x.sum())
        assert x.shape == (16,) and x[2:].stride() == (1,)
    return total


@legal
def close_that_is_refused():
    mapping = mmap.mmap(-1, 4096)
    x = torch.from_numpy(np.frombuffer(mapping, np.float32))
    try:
        mapping.close()
    except BufferError:
        return x.sum()
    raise AssertionError
