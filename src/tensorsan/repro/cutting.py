"""Cuts a dimension everywhere at once: in each tensor that has it, and in the numbers that speak of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tensorsan.repro.buffers import Buffer, Random
from tensorsan.repro.code import leaves, transform
from tensorsan.repro.fault import ADDRESSING
from tensorsan.repro.program import Program, buffers, with_value
from tensorsan.repro.search import Search

BARE_ROUTES = ("ctypes", "cffi")
MAX_INDEX_TENSORS = 4


def cut_dimensions(search: Search) -> None:
    for size in sorted(_sizes(search.best)):
        # Native code checks nothing, so there a careless cut would make a fault of its own.
        is_delicate = search.kind in ADDRESSING and any(s.route not in ("", "torch") for s in search.best)
        for new in sorted({new for new in (2, 3, 4, 8, 16, size // 8, size // 2) if 1 < new < size}):
            if size not in _sizes(search.best) or any(map(search.attempt, cuts(search.best, size, new, is_delicate))):
                break


def _scalars(program: Program) -> list[int]:
    return [number for statement in program for number in leaves(statement.value, int)]


def _sizes(program: Program) -> set[int]:
    return {size for _, buffer in buffers(program) if not buffer.rigid for size in buffer.sizes}


def _itemsize(dtype: str) -> int:
    digits = "".join(filter(str.isdigit, dtype.partition("_")[0]))
    return max(int(digits or 8) // 8, 1)


def cuts(program: Program, old: int, new: int, is_delicate: bool) -> Iterator[Program]:
    """The same cut, with different guesses at which numbers are meant as that size or as indices into it."""
    sizes, scalars = _sizes(program), _scalars(program)
    linked = {old: new}
    for _, buffer in buffers(program):
        smaller = [new if size == old else size for size in buffer.sizes]
        for dim in range(len(smaller)) if not buffer.rigid else ():
            for unit in (1, _itemsize(buffer.dtype)):
                product = math.prod(buffer.sizes[dim:]) * unit
                if product not in sizes and old in buffer.sizes[dim:]:
                    linked.setdefault(product, math.prod(smaller[dim:]) * unit)
    for number in scalars:
        is_near = abs(number - old) <= max(1, old // 8) and min(sizes, key=lambda size: abs(size - number)) == old
        if is_near and old > 2:
            linked.setdefault(number, max(number - old + new, 0))

    if is_delicate:
        others = [number for number in (*sizes, *scalars) if number not in linked]
        is_told = any(number in linked for number in scalars) or not any(s.route in BARE_ROUTES for s in program)
        if not is_told or old <= 4 or any(new <= number < old for number in others):
            return

    cut = program
    for place, buffer in buffers(program):
        cut = with_value(cut, place, _cut(buffer, old, new))
    told = tuple(replace(s, value=transform(s.value, lambda n: linked.get(n, n) if type(n) is int else n)) for s in cut)

    def as_size(number: int) -> int:
        return new if number == old else number

    def as_index(number: int) -> int:
        return number - old + new if number >= old else min(number, new - 1)

    def as_length(number: int) -> int:
        return min(number, new) if number <= old else number

    def as_good_index(number: int) -> int:
        return min(number, new - 1) if number < old else number

    places = [place for place, buffer in buffers(cut) if "int" in buffer.dtype and (buffer.values or buffer.fill != 0)]
    for base in (told,) if is_delicate or told == cut else (told, cut):
        yield _remapped(base, dict.fromkeys(places, as_index))
        for place in places[:MAX_INDEX_TENSORS]:
            for meaning in (as_index, as_length):
                yield _remapped(base, {**dict.fromkeys(places, as_size), place: meaning})
        yield _remapped(base, dict.fromkeys(places, as_good_index if is_delicate else as_size))
        if not is_delicate:
            yield base


def _remapped(program: Program, meanings: dict[int, Callable[[int], int]]) -> Program:
    for place, meaning in meanings.items():
        buffer: Buffer = program[place].value
        fill: Any = meaning(buffer.fill) if buffer.is_constant else buffer.fill
        if isinstance(fill, Random):
            fill = Random(meaning(fill.low), meaning(fill.high))
        values = {flat: meaning(value) for flat, value in buffer.values.items() if meaning(value) != fill}
        program = with_value(program, place, replace(buffer, fill=fill, values=values))
    return program


def _cut(buffer: Buffer, old: int, new: int) -> Buffer:
    if buffer.rigid:
        return buffer
    dims = [dim for dim, pick in enumerate(buffer.window) if isinstance(pick, tuple) and pick[1] == old]
    smaller = functools.reduce(lambda so_far, dim: _cut_dimension(so_far, dim, new), dims, buffer)
    return replace(smaller, sizes=tuple(new if size == old else size for size in buffer.sizes))


def _cut_dimension(buffer: Buffer, dim: int, new: int) -> Buffer:
    """Keeps the places that hold values, then the first ones; and all that lies outside the view."""
    pick = buffer.window[dim]
    assert isinstance(pick, tuple)
    inside, stride = range(pick[0], sum(pick)), math.prod(buffer.shape[dim + 1 :])
    valued = sorted({place for flat in buffer.values if (place := flat // stride % buffer.shape[dim]) in inside})
    kept = sorted(list(dict.fromkeys([*valued[:new], *inside[:new]]))[:new])
    return buffer.take(dim, [*range(inside.start), *kept, *range(inside.stop, buffer.shape[dim])], (pick[0], new))
