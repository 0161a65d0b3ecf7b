"""Indices that torch's own operators use without checking them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any, Protocol

from tensorsan.events import BadIndex, Evidence, Limit, LongSegments, TooFewOffsets
from tensorsan.geometry import View

# By their names in the schema and in its order: views, numbers, lists of them, or None for the rest.
Arguments = dict[str, Any]
NO_LIMIT = 2**63 - 1
# By c10::Layout's number for a compressed layout: what its plain indices count.
COMPRESSED = {2: Limit.COLUMNS, 4: Limit.ROWS, 5: Limit.BLOCK_COLUMNS, 6: Limit.BLOCK_ROWS}


class Memory(Protocol):
    def first_outside(self, view: View, low: int, high: int) -> int | None:
        """The address of an element that is not in [low, high]."""

    def integer(self, address: int, itemsize: int) -> int: ...


def _outside(
    memory: Memory, whole: Any, name: str, limit: Limit, extent: int, part: View | None = None, low: int = 0
) -> BadIndex | None:
    """The first element of `part`, or of all of `whole`, that is below `low` or beyond `extent`."""
    if not isinstance(whole, View) or not whole.dtype.startswith("int"):
        return None
    # An offset or a length may equal the extent, where an index has to stay below it.
    may_equal = limit in (Limit.STORED_VALUES, Limit.CONVERTED_VALUES, Limit.SEGMENTS, Limit.TIME_STEPS)
    address = memory.first_outside(part or whole, low, extent if may_equal else extent - 1)
    if address is None:
        return None
    value = memory.integer(address, whole.itemsize)
    return BadIndex(name=name, view=whole, address=address, value=value, limit=limit, extent=extent)


def _row(view: View, row: int, start: int = 0, length: int | None = None) -> View:
    """`view[row, start : start + length]`, or the same of a vector without the row."""
    data = view.data + (row * view.strides[0] if len(view.sizes) > 1 else 0) + start * view.strides[-1]
    room = max(view.sizes[-1] - start, 0)
    size = room if length is None else min(length, room)
    return dataclasses.replace(view, data=data, sizes=(size,), strides=view.strides[-1:])


def _vector(memory: Memory, value: Any) -> list[int]:
    if not isinstance(value, View):
        return value if isinstance(value, list) else []
    step = value.strides[-1] if value.sizes else 0
    is_vector = len(value.sizes) <= 1 and value.dtype.startswith("int")
    return [memory.integer(value.data + i * step, value.itemsize) for i in range(value.numel if is_vector else 0)]


def sparse_coo(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    indices, size = arguments["indices"], arguments["size"]
    if not isinstance(indices, View) or len(indices.sizes) != 2 or not isinstance(size, list):
        return None
    for dimension, extent in enumerate(size[: indices.sizes[0]]):
        if not isinstance(extent, int):
            continue
        if bad := _outside(memory, indices, "indices", Limit.SPARSE_DIMENSION, extent, _row(indices, dimension)):
            return dataclasses.replace(bad, dimension=dimension)
    return None


def sparse_compressed(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    offsets, plain, values = (arguments[key] for key in ("compressed_indices", "plain_indices", "values"))
    limit = COMPRESSED.get(arguments["layout"])
    if not limit or not all(isinstance(each, View) and each.sizes for each in (offsets, plain, values)):
        return None
    by_rows = limit in (Limit.COLUMNS, Limit.BLOCK_COLUMNS)
    offsets_name, plain_name = ("crow_indices", "col_indices") if by_rows else ("ccol_indices", "row_indices")
    if bad := _outside(memory, offsets, offsets_name, Limit.STORED_VALUES, plain.sizes[-1]):
        return bad
    batch = len(offsets.sizes) - 1
    size = (arguments.get("size") or [])[batch : batch + 2]
    block = values.sizes[batch + 1 : batch + 3] if limit in (Limit.BLOCK_ROWS, Limit.BLOCK_COLUMNS) else (1, 1)
    if len(size) != 2 or len(block) != 2 or not all(block):
        return _outside(memory, plain, plain_name, Limit.SIGN, NO_LIMIT)
    lines, extent = (size[d] // block[d] for d in ((0, 1) if by_rows else (1, 0)))
    if 0 < offsets.sizes[-1] <= lines:
        return TooFewOffsets(name=offsets_name, view=offsets, size=size, needed=lines + 1)
    used = None
    if not batch:  # What lies beyond the last offset is spare capacity.
        last_offset = max(_vector(memory, _row(offsets, 0, offsets.sizes[-1] - 1)), default=0)
        used = _row(plain, 0, 0, last_offset)
    return _outside(memory, plain, plain_name, limit, extent, used)


def ctc_loss(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    scores, targets = arguments["log_probs"], arguments["targets"]
    if not (isinstance(scores, View) and scores.sizes and isinstance(targets, View) and len(targets.sizes) in (1, 2)):
        return None
    lengths = _vector(memory, arguments["target_lengths"])
    # Padding after each sequence may hold anything, so only the sequences are searched.
    if len(targets.sizes) == 1:
        parts = [_row(targets, 0, 0, sum(lengths))]
    else:
        parts = [_row(targets, row, 0, length) for row, length in enumerate(lengths[: targets.sizes[0]])]
    found = (_outside(memory, targets, "targets", Limit.CLASSES, scores.sizes[-1], part) for part in parts)
    return next(filter(None, found), None)


def pooling_backward(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    source = arguments["self"]
    if not isinstance(source, View):
        return None
    plane = math.prod(source.sizes[-3:] if "3d" in name else source.sizes[-2:])
    return _outside(memory, arguments["indices"], "indices", Limit.PLANE, plane, low=-1)


def embedding_backward(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    rows, padding = arguments["num_weights"], arguments["padding_idx"]
    if not isinstance(rows, int) or not isinstance(padding, int):
        return None
    return _outside(memory, arguments["indices"], "indices", Limit.TABLE, rows, low=min(padding, 0))


def segment_reduce(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    data, axis, lengths = arguments["data"], arguments["axis"], arguments["lengths"]
    if not isinstance(data, View) or not -len(data.sizes) <= axis < len(data.sizes):
        return None
    extent = data.sizes[axis]
    if arguments["unsafe"] and max(itertools.accumulate(_vector(memory, lengths)), default=0) > extent:
        return LongSegments(view=lengths, total=sum(_vector(memory, lengths)), extent=extent)
    return _outside(memory, arguments["offsets"], "offsets", Limit.SEGMENTS, extent)


def pack_sequence(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    padded = arguments["input"]
    if not isinstance(padded, View) or len(padded.sizes) < 2:
        return None
    steps = padded.sizes[1 if arguments["batch_first"] else 0]
    return _outside(memory, arguments["lengths"], "lengths", Limit.TIME_STEPS, steps, low=-NO_LIMIT)


def coo_to_csr(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    return _outside(memory, arguments["self"], "indices", Limit.CONVERTED_ROWS, arguments["size"])


def csr_to_coo(name: str, arguments: Arguments, memory: Memory) -> Evidence | None:
    columns = arguments["col_indices"]
    if not isinstance(columns, View) or not columns.sizes:
        return None
    return _outside(memory, arguments["crow_indices"], "crow_indices", Limit.CONVERTED_VALUES, columns.sizes[-1])
