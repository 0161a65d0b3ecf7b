"""Which numbers say something about the project, and which plainer ones may stand in for them."""

from __future__ import annotations

import bisect
import cmath
import math
from collections.abc import Iterator
from typing import Any

from tensorsan.repro.buffers import Buffer, Number, Random
from tensorsan.repro.code import Source, find, is_series, leaves
from tensorsan.repro.program import Program

LARGEST_OPTION = 8  # An argument by itself that is no larger is a dimension, a rank or a flag.
LARGEST_CONSTANT = 255  # In code, a number that is no larger is taken to be part of the algorithm.


class Sizes:
    """A program's dimensions, counts and strides, in elements and in bytes. They are not secret."""

    def __init__(self, program: Program) -> None:
        found = set()
        for value in (statement.value for statement in program):
            for sizes in (value.shape, value.sizes) if isinstance(value, Buffer) else ():
                counts = {*sizes, *(math.prod(sizes[dim:]) for dim in range(len(sizes)))}
                found |= counts | {count * value.itemsize for count in counts}
            found |= {len(items) for items in (*find(value, is_series), *leaves(value, bytes))}
        self._sorted = sorted({size + step for size in found for step in (-1, 0, 1)})
        self._exact = sorted(found)

    def is_plain(self, value: Number) -> bool:
        """Whether it says nothing about where it came from."""
        if not isinstance(value, int):
            return value in (0, 1, -1) or not cmath.isfinite(value)
        at = bisect.bisect_left(self._sorted, abs(value))
        return abs(value) <= 1 or abs(value) in self._sorted[at : at + 1]

    def stand_ins(self, value: Number) -> list[Number]:
        """Plainer numbers that may do as well. The last are powers of two on each side of it."""
        size = abs(value)
        if not isinstance(value, int):
            power = math.copysign(2.0 ** min(math.floor(math.log2(size)), 1022), value.real)
            return [math.copysign(1.0, value.real), 0.0] + ([] if abs(power) == size else [power, 2 * power])
        at = bisect.bisect_left(self._exact, size)
        below = [edge + step for edge in self._exact[:1] + self._exact[:at][-2:] for step in (0, 1) if edge < size]
        lower = 1 << size.bit_length() - 1
        # To grow past a size would turn a good index or count into a bad one.
        powers = [] if lower == size else [lower, min([2 * lower, *self._exact[at : at + 1]])]
        return [number if value > 0 else -number for number in dict.fromkeys([0, 1, *below, *powers])]


def numbers_in(value: Any) -> Iterator[Number]:
    """Those of one statement that may be the project's data."""
    if isinstance(value, Buffer):
        fill = value.fill
        yield from [fill] if value.is_constant else (fill.low, fill.high) if isinstance(fill, Random) else ()
        yield from value.values.values()
        return
    yield from (*leaves(value, float), *leaves(value, complex))
    yield from (number for number in leaves(value, int) if abs(number) > LARGEST_OPTION)
    yield from (number for series in find(value, is_series) for number in series)
    for source in leaves(value, Source):
        yield from (number for number in source.integers if number > LARGEST_CONSTANT)
