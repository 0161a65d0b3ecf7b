"""Finds the index for which one of torch's operators has raised an error."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorsan.events import RefusedIndex
from tensorsan.geometry import View, dense_strides
from tensorsan.rules.indexing import Axis, Indexing, indexing_of
from tensorsan.rules.indices import Memory

MAX_COUNTED = 1 << 12  # Of a larger tensor, only the first bad index is looked for.


class Argument(NamedTuple):
    position: int
    item: int  # In a list.
    view: View


def explain(name: str, arguments: Sequence[Argument], integers: Sequence[int], memory: Memory) -> RefusedIndex | None:
    """`integers` has the value of each of the first arguments that is one."""
    rule = indexing_of(name)
    if not rule or not arguments or arguments[0].position:
        return None
    indexed, masked = arguments[0].view, 0
    ignored = None if rule.ignored is None else integers[rule.ignored]
    for argument in (each for each in arguments if each.position == rule.position):
        indices = argument.view
        if indices.dtype not in ("int32", "int64"):
            masked += len(indices.sizes) - 1
            continue
        if not (limit := _limit(rule, indexed, argument.item + masked, integers[1])):
            return None
        dim, extent = limit
        low, high = -extent if rule.wraps else 0, extent - 1
        distinct = indices.without_broadcast() if indices.numel else indices
        outside = _outside(distinct, low, high, ignored, memory)
        if first := next(outside, None):
            found = RefusedIndex(
                operator=name,
                name=rule.name,
                indices=indices,
                indexed=indexed,
                dim=dim,
                low=low,
                high=high,
                position=sum(map(operator.mul, first[0], dense_strides(indices.sizes, 1))),
                value=first[1],
            )
            others = sum(1 for _ in outside) if distinct.numel <= MAX_COUNTED else 0
            from_one = _counts_from_one(distinct, extent, memory)
            return replace(found, others=others, ignored=ignored, counts_from_one=from_one)
    return None


def _counts_from_one(indices: View, extent: int, memory: Memory) -> bool:
    """Whether they start at 1, and none is above `extent`. Two indices fit that by chance."""
    is_within = indices.numel > 2 and memory.first_outside(indices, 1, extent) is None
    return is_within and memory.first_outside(indices, 2, extent) is not None


def _limit(rule: Indexing, indexed: View, item: int, given: int) -> tuple[int, int] | None:
    """The dimension, which is negative for the whole tensor, and its size."""
    rank = len(indexed.sizes)
    if rule.axis is Axis.COUNT:
        return -1, given if given > 0 else 1 << 62
    if rule.axis is Axis.FLAT or not rank:
        return -1, indexed.numel
    dim = {Axis.EACH: item, Axis.GIVEN: given, Axis.CLASSES: int(rank > 1)}.get(rule.axis, 0)
    return (dim % rank, indexed.sizes[dim]) if -rank <= dim < rank else None


def _outside(view: View, low: int, high: int, ignored: int | None, memory: Memory) -> Iterator[tuple[list[int], int]]:
    """Each bad element's index and value, in row-major order."""
    if not view.numel or (address := memory.first_outside(view, low, high)) is None:
        return
    if not view.sizes:
        if (value := memory.integer(address, view.itemsize)) != ignored:
            yield [], value
        return
    # Halving skips the long stretches that are in range.
    half, rest = view.sizes[0] // 2, view.sizes[1:]
    if not half:
        row = replace(view, sizes=rest, strides=view.strides[1:])
        yield from (([0, *index], value) for index, value in _outside(row, low, high, ignored, memory))
        return
    for start, size in ((0, half), (half, view.sizes[0] - half)):
        part = replace(view, data=view.data + start * view.strides[0], sizes=(size, *rest))
        if ignored is None or memory.first_outside(part, ignored, ignored) is not None:
            yield from (([start + i[0], *i[1:]], value) for i, value in _outside(part, low, high, ignored, memory))
