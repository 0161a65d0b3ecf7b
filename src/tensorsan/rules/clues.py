"""Works back from a bad address to the number that led there."""

from __future__ import annotations

import array
import math
import operator
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorsan.events import (
    Allocation,
    Clue,
    CudaOverrun,
    CudaStray,
    Evidence,
    Fault,
    NearMiss,
    Operand,
    OutsideView,
    RedzoneDamage,
    StrayRead,
)
from tensorsan.geometry import View
from tensorsan.rules.faults import NULL_PAGE, Mistake, judge

MAX_BYTES = 16 << 20  # Of an argument that is searched.
WRAP = 1 << 32
# What a NaN, an infinity or a huge number becomes as an int32: on x86-64 the least, and elsewhere one of the two ends.
INT32_ENDS = (-(1 << 31), (1 << 31) - 1)
MOST_DIMENSIONS = 5
INTEGERS = {2: "h", 4: "i", 8: "q"}
FLOATS = {"float16": "e", "float32": "f", "float64": "d"}

Reader = Callable[[Operand], bytes | None]


class Miss(NamedTuple):
    """The first byte of a bad access, and the view that it was most likely meant for."""

    address: int
    view: View | None


def miss_of(event: Evidence) -> Miss | None:
    if isinstance(event, OutsideView):
        return Miss(event.address, event.operand.view)
    if isinstance(event, NearMiss) and event.operand:
        return Miss(event.operand.view.base + event.offset, event.operand.view)
    if isinstance(event, StrayRead) or (isinstance(event, RedzoneDamage) and not event.late):
        return Miss(event.address, _as_given(event, event.block))
    if isinstance(event, CudaStray):
        return Miss(event.first_outside, event.view or _as_given(event, event.block))
    # Of a far write only the damaged block is known, and earlier damage is not this call's.
    if isinstance(event, CudaOverrun) and not (event.far or event.unseen or event.inferred):
        return Miss(event.address, _as_given(event, event.block))
    if isinstance(event, Fault) and not (event.no_address or event.bus or event.truncated or event.address < NULL_PAGE):
        match judge(event):
            case Mistake.OVERRUN, Allocation() as block:
                return Miss(event.address, _as_given(event, block))
            case Mistake.WILD, _:
                return Miss(event.address, None)
    return None


def _as_given(event: Evidence, block: Allocation) -> View:
    return next((operand.view for operand in event.given if operand.view.base == block.data), block.view)


def targets(event: Evidence, miss: Miss) -> list[View]:
    """A long jump may have started from any argument."""
    nearest = [miss.view] if miss.view else []
    if not isinstance(event, Fault):
        return nearest
    return nearest + [each.view for each in event.given if each.device is None and each.view != miss.view]


def find(event: Evidence, read: Reader) -> Clue | None:
    if not (miss := miss_of(event)) or _is_plain_copy(event):
        return None
    holders = [each for each in event.given if each.view.fits and 0 < len(each.view.span) <= MAX_BYTES]
    # On a GPU, a NaN leads to a fault, after which nothing can be read.
    holders = [each for each in holders if each.device is None or _is_index(each.view)]
    readable = [(each, data) for each in holders if (data := read(each))]
    found = (
        clue
        for search in (_indices, _non_finite)
        for target in targets(event, miss)
        for holder, data in readable
        for clue in search(holder, data, target, miss.address - target.data)
    )
    if isinstance(event, CudaStray):
        found = (clue for clue in found if not _is_chance(clue))
    return next(found, None)


def _is_plain_copy(event: Evidence) -> bool:
    """Where these read and write does not depend on the bytes that they get."""
    names = [call.code.symbol if call.code else call.name for call in event.calls[-1:]]
    return any(re.fullmatch(r"_*(mem(cpy|move|set)(_\w+)?|cudaMem(cpy|set)\w*)", name or "") for name in names)


def _is_chance(clue: Clue) -> bool:
    """A kernel that runs off the end gets to the first value out of range, and a wide range of values has that too."""
    if not clue.ends or not clue.step:
        return False
    is_first_outside = (int(clue.value) - 1) * clue.step < clue.target.span.stop - clue.target.data
    return 0 < int(clue.value) < clue.ends[-1] and is_first_outside


def _is_index(view: View) -> bool:
    """Bytes take every small value by chance."""
    return view.dtype.startswith(("int", "uint")) and view.itemsize > 1


def _steps(view: View) -> list[int]:
    """The bytes that one unit of an index may stand for, the largest first."""
    return sorted({view.itemsize, *(stride for stride in view.strides if stride > 0)}, reverse=True)


def _indices(holder: Operand, data: bytes, target: View, offset: int) -> Iterator[Clue]:
    view = holder.view
    if not _is_index(view) or view == target:  # A tensor is rarely an index into itself.
        return
    for step in _steps(target):
        value = offset // step
        if 0 <= value * step < target.span.stop - target.data:
            continue  # It is in range, and something else has gone wrong.
        try:
            wanted = value.to_bytes(view.itemsize, "little", signed=view.dtype.startswith("int"))
        except OverflowError:
            continue
        at = data.find(wanted)
        while at >= 0 and (index := _index_at(view, at)) is None:
            at = data.find(wanted, at + 1)
        if at >= 0 and index is not None:
            code = INTEGERS[view.itemsize] if view.dtype.startswith("int") else INTEGERS[view.itemsize].upper()
            values = array.array(code, data if view.is_dense else b"")
            ends = [min(values), max(values)] if values else []
            may_be_sizes = view.numel <= MOST_DIMENSIONS or all(map(operator.le, values, values[1:]))
            yield Clue(
                holder=holder,
                index=index,
                value=str(value),
                target=target,
                step=step,
                ends=ends,
                may_be_sizes=may_be_sizes,
            )


def _non_finite(holder: Operand, data: bytes, target: View, offset: int) -> Iterator[Clue]:
    view = holder.view
    if view.dtype not in FLOATS or not is_saturated(target, offset):
        return
    for at, (value,) in enumerate(struct.iter_unpack(FLOATS[view.dtype], data)):
        if not abs(value) < WRAP // 2 and (index := _index_at(view, at * view.itemsize)) is not None:
            yield Clue(holder=holder, index=index, value="NaN" if math.isnan(value) else f"{value:g}", target=target)


def _index_at(view: View, offset: int) -> list[int] | None:
    indices = view.region.indices_at(view.span.start + offset)
    return next(map(list, indices), None)


def is_saturated(target: View, offset: int) -> bool:
    """Whether an index at an end of int32, or one for each dimension, explains this offset."""
    steps = _steps(target)
    reaches = {sum(steps[first:last]) for first in range(len(steps)) for last in range(first + 1, len(steps) + 1)}
    room = len(target.span) + steps[0]  # The other indices add to it, and an interpolation takes neighbours.
    return any(abs(offset - end * reach) <= room for end in INT32_ENDS for reach in reaches)


def unwrapped(target: View, address: int) -> int | None:
    """The element that was meant, counted from the view's first, if its offset has wrapped around at 32 bits."""
    offset, reach = address - target.data, target.span.stop - target.data
    for unit in (target.itemsize, 1):
        if -WRAP // 2 <= offset // unit < 0 and offset + WRAP * unit < reach:
            return (offset + WRAP * unit) // target.itemsize
    return None
