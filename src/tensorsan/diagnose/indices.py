"""index-out-of-range: indices that torch's own operators use without checking them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from tensorsan.diagnose import words
from tensorsan.diagnose.claim import CALL, Claim, Memory
from tensorsan.geometry import View
from tensorsan.grammar import counted

Arguments = dict[str, Any]
NO_LIMIT = 2**63 - 1
# c10::Layout's numbers for the compressed layouts: whether rows are compressed, and whether they hold blocks.
COMPRESSED = {2: (True, False), 4: (False, False), 5: (True, True), 6: (False, True)}
SPARSE_HELP = "correct the indices or the size; `check_invariants=True` makes torch check them too"


def _outside(
    memory: Memory, whole: Any, name: str, limits: range, why: str, advice: str, part: View | None = None
) -> Claim | None:
    """A claim about the first element of `part`, or of all of `whole`, that is not within `limits`."""
    if not isinstance(whole, View) or not whole.dtype.startswith("int"):
        return None
    address = memory.first_outside(part or whole, limits.start, limits.stop - 1)
    if address is None:
        return None
    element = f"{name}{words.index(whole.index_of(address))}"
    message = f"{CALL} was given {element} = {memory.integer(address, whole.itemsize)}, but {why}"
    notes = ["torch does not check this, and goes on to touch memory with it"]
    return Claim(
        "index-out-of-range",
        message,
        "in this call",
        advice,
        whole,
        notes,
        element,
        address - whole.base,
        whole.itemsize,
    )


def _first(claims: Iterator[Claim | None]) -> Claim | None:
    return next(filter(None, claims), None)


def _row(view: View, row: int, start: int = 0, length: int | None = None) -> View:
    """`view[row, start : start + length]`, or the same of a vector without the row."""
    data = view.data + (row * view.strides[0] if len(view.sizes) > 1 else 0) + start * view.strides[-1]
    room = max(view.sizes[-1] - start, 0)
    return dataclasses.replace(
        view, data=data, sizes=(room if length is None else min(length, room),), strides=view.strides[-1:]
    )


def _vector(memory: Memory, value: Any) -> list[int]:
    if not isinstance(value, View):
        return value if isinstance(value, list) else []
    step = value.strides[-1] if value.sizes else 0
    is_vector = len(value.sizes) <= 1 and value.dtype.startswith("int")
    return [memory.integer(value.data + i * step, value.itemsize) for i in range(value.numel if is_vector else 0)]


def sparse_coo(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    indices, size = arguments["indices"], arguments["size"]
    if not isinstance(indices, View) or len(indices.sizes) != 2 or not isinstance(size, list):
        return None
    return _first(
        _outside(
            memory, indices, "indices", range(extent), f"dimension {d} has size {extent}", SPARSE_HELP, _row(indices, d)
        )
        for d, extent in enumerate(size[: indices.sizes[0]])
        if isinstance(extent, int)
    )


def sparse_compressed(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    starts, plain, values = (arguments[key] for key in ("compressed_indices", "plain_indices", "values"))
    if arguments["layout"] not in COMPRESSED or not all(
        isinstance(v, View) and v.sizes for v in (starts, plain, values)
    ):
        return None
    by_rows, has_blocks = COMPRESSED[arguments["layout"]]
    batch, stored = len(starts.sizes) - 1, plain.sizes[-1]
    names = ("crow_indices", "col_indices") if by_rows else ("ccol_indices", "row_indices")
    why = f"there are {counted(stored, 'stored value')}"
    if claim := _outside(memory, starts, names[0], range(stored + 1), why, SPARSE_HELP):
        return claim
    size = (arguments.get("size") or [])[batch : batch + 2]
    block = values.sizes[batch + 1 : batch + 3] if has_blocks else (1, 1)
    if len(size) != 2 or len(block) != 2 or not all(block):
        return _outside(memory, plain, names[1], range(NO_LIMIT), "an index cannot be negative", SPARSE_HELP)
    lines, extent = (size[d] // block[d] for d in ((0, 1) if by_rows else (1, 0)))
    if 0 < starts.sizes[-1] <= lines:
        message = f"{CALL} was given {starts.sizes[-1]} {names[0]}, but the size {words.index(size)} needs {lines + 1}"
        return Claim("index-out-of-range", message, "in this call", SPARSE_HELP, starts)
    noun = ("block " if has_blocks else "") + ("column" if by_rows else "row")
    # What lies beyond the last offset is spare capacity.
    used = (
        _row(plain, 0, 0, max(_vector(memory, _row(starts, 0, starts.sizes[-1] - 1)), default=0)) if not batch else None
    )
    return _outside(memory, plain, names[1], range(extent), f"there are {counted(extent, noun)}", SPARSE_HELP, used)


def ctc_loss(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    scores, targets = arguments["log_probs"], arguments["targets"]
    if (
        not isinstance(scores, View)
        or not isinstance(targets, View)
        or not scores.sizes
        or len(targets.sizes) not in (1, 2)
    ):
        return None
    classes, lengths = scores.sizes[-1], _vector(memory, arguments["target_lengths"])
    # Padding after each sequence may hold anything.
    if len(targets.sizes) == 1:
        parts = [_row(targets, 0, 0, sum(lengths))]
    else:
        parts = [_row(targets, row, 0, length) for row, length in enumerate(lengths[: targets.sizes[0]])]
    why, advice = (
        f"log_probs has {classes} classes",
        "give log_probs one class for each label, and one more for the blank",
    )
    return _first(_outside(memory, targets, "targets", range(classes), why, advice, part) for part in parts)


def pooling_backward(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    source = arguments["self"]
    if not isinstance(source, View):
        return None
    plane = math.prod(source.sizes[-3:] if "3d" in name else source.sizes[-2:])
    why = f"each plane of the input has {counted(plane, 'element')}"
    return _outside(
        memory, arguments["indices"], "indices", range(-1, plane), why, "use the indices that the forward call returned"
    )


def embedding_backward(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    rows, padding = arguments["num_weights"], arguments["padding_idx"]
    if not isinstance(rows, int) or not isinstance(padding, int):
        return None
    why = f"the table has {counted(rows, 'row')}"
    return _outside(
        memory, arguments["indices"], "indices", range(min(padding, 0), rows), why, "correct the indices or num_weights"
    )


def segment_reduce(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    data, axis, lengths = arguments["data"], arguments["axis"], arguments["lengths"]
    if not isinstance(data, View) or not -len(data.sizes) <= axis < len(data.sizes):
        return None
    extent = data.sizes[axis]
    why, advice = (
        f"the data has {counted(extent, 'element')} along that axis",
        "make the segments add up to the data's length",
    )
    if arguments["unsafe"] and max(itertools.accumulate(_vector(memory, lengths)), default=0) > extent:
        message = f"{CALL} was given lengths that add up to {sum(_vector(memory, lengths))}, but {why}"
        return Claim("index-out-of-range", message, "in this call", advice, lengths)
    return _outside(memory, arguments["offsets"], "offsets", range(extent + 1), why, advice)


def pack_sequence(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    padded = arguments["input"]
    if not isinstance(padded, View) or len(padded.sizes) < 2:
        return None
    steps = padded.sizes[1 if arguments["batch_first"] else 0]
    why, advice = (
        f"the input has {counted(steps, 'time step')}",
        "clamp the lengths to the input, and check `batch_first`",
    )
    return _outside(memory, arguments["lengths"], "lengths", range(-NO_LIMIT, steps + 1), why, advice)


def coo_to_csr(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    rows = arguments["size"]
    return _outside(
        memory,
        arguments["self"],
        "indices",
        range(rows),
        f"there are {counted(rows, 'row')}",
        "correct the indices or the size",
    )


def csr_to_coo(name: str, arguments: Arguments, memory: Memory) -> Claim | None:
    columns = arguments["col_indices"]
    if not isinstance(columns, View) or not columns.sizes:
        return None
    why = f"there are {counted(columns.sizes[-1], 'stored value')}"
    return _outside(
        memory, arguments["crow_indices"], "crow_indices", range(columns.sizes[-1] + 1), why, "correct the offsets"
    )
