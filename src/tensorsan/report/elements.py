"""Which elements of a view lie in a few rows of its storage. The work is bounded, whatever a saved report holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorsan.finding import TensorInfo
from tensorsan.geometry import Region

MOST_ROWS = 16
_MOST_DIMENSIONS = 8
_LARGEST_ITEM = 16
_MOST_STEPS = 4096  # For one row of one view.


class TooIntricate(Exception):
    """So many elements lie over one another that they cannot be listed."""


class Occupant(NamedTuple):
    """The elements of one view that are in one cell."""

    first: tuple[int, ...]  # The least of their indices.
    elements: int
    starts_here: bool  # An element that is larger than a cell also fills the next ones.


def region_of(tensor: TensorInfo) -> Region | None:
    """None for a view that has no elements, or makes no sense."""
    if len(tensor.shape) != len(tensor.strides) or len(tensor.shape) > _MOST_DIMENSIONS:
        return None
    region = Region.of(tensor)
    return None if region.empty or tensor.itemsize > _LARGEST_ITEM else region


def occupants(region: Region, row: range) -> dict[int, Occupant]:
    """By the first byte of each cell. `row` steps from cell to cell. Raises `TooIntricate`."""
    moving = [axis for axis, (size, stride) in enumerate(region.axes) if size > 1 and stride]
    moving.sort(key=lambda axis: -abs(region.strides[axis]))
    repeats = math.prod(size for size, stride in region.axes if not stride)
    steps = itertools.count()

    def search(low: int, reach: int, axes: Sequence[int], index: list[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The elements that `axes` lead to lie in the `reach` bytes from `low`."""
        if next(steps) > _MOST_STEPS:
            raise TooIntricate
        if not axes:
            yield low, tuple(index)
            return
        size, stride = region.axes[axes[0]]
        step = abs(stride)
        reach -= (size - 1) * step
        for count in range(max(0, (row.start - low - reach) // step + 1), min(size, -((low - row.stop) // step))):
            index[axes[0]] = count if stride > 0 else size - 1 - count
            yield from search(low + count * step, reach, axes[1:], index)

    found: dict[int, Occupant] = {}
    for start, index in search(region.low, region.high - region.low, moving, [0] * len(region.shape)):
        for place in range(max(start, row.start), min(start + region.itemsize, row.stop), row.step):
            earlier = found.get(place, Occupant(index, 0, False))
            found[place] = Occupant(min(index, earlier.first), earlier.elements + repeats, place == start)
    return found


def rows(regions: Sequence[Region], storage_bytes: int, unit: int, most_columns: int) -> list[range]:
    """All the rows of a small storage. Of a large one, those in which a region starts, ends or first skips."""
    low = min(0, *(region.low for region in regions))
    high = max(storage_bytes, *(region.high for region in regions))
    width = _columns(regions, unit, (high - low) // unit, most_columns) * unit
    first, end = low // width, -(-high // width)
    if end - first <= MOST_ROWS:
        numbers = list(range(first, end))
    else:
        places = [place for region in regions for place in (region.low, region.high - 1)]
        places += [place for region in regions for place in _turns(region)]
        numbers = sorted(list(dict.fromkeys(place // width for place in places))[:MOST_ROWS])
    return [range(number * width, (number + 1) * width, unit) for number in numbers]


def _turns(region: Region) -> Iterator[int]:
    """For each dimension, the first byte after its first slice and the start of its second."""
    length = region.itemsize
    for step, size in sorted((abs(stride), size) for size, stride in region.axes if size > 1 and stride):
        yield region.low + length
        yield region.low + step
        length += (size - 1) * step


def _columns(regions: Sequence[Region], unit: int, cells: int, most: int) -> int:
    """A stride of the first view that has a fitting one, so that a matrix looks like a matrix."""
    for region in regions:
        strides = [abs(stride) // unit for size, stride in region.axes if size > 1]
        if fitting := max((stride for stride in strides if 3 <= stride <= most), default=0):
            return fitting if cells <= fitting * MOST_ROWS else most // fitting * fitting
    return max(cells, 1) if cells <= most else 1 << most.bit_length() - 1
