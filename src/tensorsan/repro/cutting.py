"""Cuts a dimension everywhere at once: in each tensor and list that has it, and in the numbers that speak of it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tensorsan.repro.buffers import Buffer, Random
from tensorsan.repro.code import SMALL, Source, find, is_series, leaves, transform
from tensorsan.repro.fault import ADDRESSING
from tensorsan.repro.program import Program, buffers, with_value
from tensorsan.repro.search import Search

MAX_INDEX_TENSORS = 4


def cut_dimensions(search: Search) -> None:
    for size in sorted(_sizes(search.best)):
        # Native code checks nothing, so there a careless cut would make a fault of its own.
        is_delicate = search.kind in ADDRESSING and _has_native_call(search.best)
        for new in sorted({new for new in (2, 3, 4, 8, 16, size // 8, size // 2) if 1 < new < size}):
            if size not in _sizes(search.best) or any(map(search.offer, _cuts(search.best, size, new, is_delicate))):
                break


def _has_native_call(program: Program) -> bool:
    return any(statement.route for statement in program)


def _series(program: Program) -> list[Any]:
    return [series for statement in program for series in find(statement.value, is_series)]


def _scalars(program: Program) -> list[int]:
    return [number for statement in program for number in leaves(statement.value, int)]


def _sizes(program: Program) -> set[int]:
    dimensions = {size for _, buffer in buffers(program) if not buffer.rigid for size in buffer.sizes}
    # A size that is only an argument shows by the index that is measured against it, or by being part of a shape.
    torch_calls = (statement.value for statement in program if not statement.route)
    given = {size for call in torch_calls for shape in find(call, _may_be_shape) for size in leaves(shape, int)}
    given |= set(_scalars(program)) & _indices(program)
    return dimensions | set(map(len, _series(program))) | {size for size in given if size > SMALL}


def _may_be_shape(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) <= SMALL


def _indices(program: Program) -> set[int]:
    return {index for _, buffer in buffers(program) if "int" in buffer.dtype for index in buffer.values.values()}


def _linked(program: Program, old: int, new: int) -> dict[int, int]:
    """What becomes of the numbers that seem to be that size, a count or stride that holds it, or a little off one."""
    sizes = _sizes(program)
    anchors = {size: new if size == old else size for size in sizes}
    for _, buffer in buffers(program):
        smaller = [new if size == old else size for size in buffer.sizes]
        for dim in range(0 if buffer.rigid else len(smaller)):
            for unit in (1, buffer.itemsize):
                anchors.setdefault(math.prod(buffer.sizes[dim:]) * unit, math.prod(smaller[dim:]) * unit)
    linked = {old: new}
    for number in set(_scalars(program)):
        anchor = min(anchors, key=lambda anchor: abs(anchor - number))
        if anchors[anchor] != anchor and abs(number - anchor) <= max(1, anchor // 8):
            linked[number] = max(number - anchor + anchors[anchor], 0)
    return linked


def _is_safe(program: Program, old: int, new: int, linked: dict[int, int]) -> bool:
    """Whether native code hears of the cut, and the sizes and numbers that it is given stay in their order."""
    scalars = _scalars(program)
    sources = " ".join(source.text for statement in program for source in leaves(statement.value, Source))
    is_built_in = old <= SMALL or any(abs(int(digits) - old) <= 1 for digits in re.findall(r"\b\d+\b", sources))
    is_told = any(number in linked for number in scalars) or old in _indices(program)
    # C code gets bare addresses, so only a number can tell it of the cut.
    is_bare = any(statement.route and statement.route.passes_only_addresses for statement in program)
    overtakes = any(new < number < old for number in (*_sizes(program), *scalars) if number not in linked)
    return (is_told or not is_bare) and not is_built_in and not overtakes


def _cuts(program: Program, old: int, new: int, is_delicate: bool) -> Iterator[Program]:
    """The same cut, with different guesses at which numbers are meant as that size or as indices into it."""
    linked = _linked(program, old, new)
    if is_delicate and not _is_safe(program, old, new, linked):
        return

    def as_size(number: int) -> int:
        return new if number == old else number

    def as_index(number: int) -> int:
        return number - old + new if number >= old else min(number, new - 1)

    def as_length(number: int) -> int:
        return min(number, new) if number <= old else number

    def as_good_index(number: int) -> int:
        return min(number, new - 1) if number < old else number

    cut = _cut(program, old, _positions(program, old, new))
    told = _with_scalars(cut, lambda number: linked.get(number, number))
    places = [place for place, buffer in buffers(cut) if "int" in buffer.dtype and (buffer.values or buffer.fill != 0)]
    # Only torch would refuse numbers that no longer agree with the tensors.
    guesses = () if _has_native_call(program) else (cut, _with_scalars(cut, as_length), _with_scalars(cut, as_index))
    for base in (told, *guesses):
        yield _remapped(base, dict.fromkeys(places, as_index))
        for place in places[:MAX_INDEX_TENSORS]:
            for meaning in (as_index, as_length):
                yield _remapped(base, {**dict.fromkeys(places, as_size), place: meaning})
        yield _remapped(base, dict.fromkeys(places, as_good_index if is_delicate else as_size))
        if not is_delicate:
            yield base


def _with_scalars(program: Program, meaning: Callable[[int], int]) -> Program:
    return tuple(replace(s, value=transform(s.value, lambda n: meaning(n) if type(n) is int else n)) for s in program)


def _remapped(program: Program, meanings: dict[int, Callable[[int], int]]) -> Program:
    for place, meaning in meanings.items():
        buffer: Buffer = program[place].value
        fill = meaning(buffer.fill) if buffer.is_constant else buffer.fill
        if isinstance(fill, Random):
            fill = Random(meaning(fill.low), meaning(fill.high))
        program = with_value(program, place, buffer.mapped(meaning, fill))
    return program


def _dimensions(buffer: Buffer, size: int) -> list[tuple[int, int]]:
    """The buffer's dimensions along which its view has this size, each with the view's start."""
    picks = () if buffer.rigid else enumerate(buffer.window)
    return [(dim, pick[0]) for dim, pick in picks if isinstance(pick, tuple) and pick[1] == size]


def _positions(program: Program, old: int, new: int) -> list[int]:
    """The same for every tensor, so that rows stay together: those that hold the rarest values, then the first."""
    groups = [{items.index(max(items)), items.index(min(items))} for items in _series(program) if len(items) == old]
    for _, buffer in buffers(program):
        for dim, start in _dimensions(buffer, old):
            stride = math.prod(buffer.shape[dim + 1 :])
            places = {flat // stride % buffer.shape[dim] - start for flat in buffer.values}
            groups.insert(0, {place for place in places if 0 <= place < old})
    wanted = [place for group in sorted(groups, key=len) for place in sorted(group)[:new]]
    return sorted(list(dict.fromkeys([*wanted, *range(new)]))[:new])


def _cut(program: Program, old: int, kept: list[int]) -> Program:
    def shorten(value: Any) -> Any:
        if is_series(value) and len(value) == old:
            return type(value)(value[place] for place in kept)
        if not isinstance(value, Buffer) or value.rigid:
            return value
        for dim, start in _dimensions(value, old):  # All that lies outside the view stays.
            positions = [*range(start), *(start + place for place in kept), *range(start + old, value.shape[dim])]
            value = value.take(dim, positions, (start, len(kept)))
        return replace(value, sizes=tuple(len(kept) if size == old else size for size in value.sizes))

    return tuple(replace(statement, value=transform(statement.value, shorten, is_series)) for statement in program)
