"""Which bytes a strided view covers. Plain integers only, and no work that grows with the number of elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from tensorsan.finding import TensorInfo

Address = Annotated[int, "address"]
# (step, most) stands for the values 0, step, ..., most * step. A view's bytes are the sums of one value of each term.
Term = tuple[int, int]


@dataclass(frozen=True)
class Region:
    """A strided view in bytes. `start` is the place of its first element, and strides may be zero or negative."""

    start: int
    itemsize: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @classmethod
    def of(cls, info: TensorInfo) -> Region:
        size = info.itemsize
        return cls(info.offset * size, size, info.shape, tuple(stride * size for stride in info.strides))

    @property
    def empty(self) -> bool:
        return self.itemsize <= 0 or any(size <= 0 for size in self.shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def span(self) -> range:
        """From the lowest byte to the highest."""
        if self.empty:
            return range(self.start, self.start)
        reaches = [(size - 1) * stride for size, stride in self.axes]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.start + low, self.start + high + self.itemsize)

    @cached_property
    def low(self) -> int:
        return self.span.start

    @cached_property
    def high(self) -> int:
        """One past the last byte."""
        return self.span.stop

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return _simplify([(1, self.itemsize - 1), *((abs(stride), size - 1) for size, stride in self.axes)])

    def meets(self, other: Region) -> bool:
        """Whether the two have a byte in common."""
        if self.empty or other.empty:
            return False
        # Counting `other` down from its last byte puts every unknown on one side of the equation.
        return _solvable(_simplify(self.terms + other.terms), other.high - 1 - self.low, set())

    def bytes_below(self, limit: int) -> int | None:
        """How many distinct bytes lie below `limit`, or None where the dimensions interleave."""
        terms = self.terms
        if any(step <= _reach(terms[:at]) for at, (step, _) in enumerate(terms)):
            return None
        count, left = 0, limit - self.low
        for at in reversed(range(len(terms))):
            step, most = terms[at]
            whole = max(0, min(left // step, most))
            count += whole * math.prod(inner + 1 for _, inner in terms[:at])
            left -= whole * step
        return count + (left > 0)

    @property
    def overlaps_itself(self) -> bool:
        """Whether two indices name the same memory."""
        if self.empty:
            return False
        axes = [(abs(stride), size - 1) for size, stride in self.axes if size > 1]
        for at, (step, most) in enumerate(axes):
            # Two indices that first differ here: by 1..most on this axis, and by -n..n on each later one.
            later = [(1, self.itemsize - 1), *axes[at + 1 :]]
            terms = _simplify([(step, most - 1), *((stride, 2 * n) for stride, n in later)])
            if _solvable(terms, _reach(later) - step, set()):
                return True
        return False

    def indices_at(self, place: int) -> Iterator[tuple[int, ...]]:
        """The indices of the elements that start at `place`, in the view's own order."""
        if not self.empty:
            yield from _indices(self.axes, place - self.low)


def _reach(terms: Iterable[Term]) -> int:
    return sum(step * most for step, most in terms)


def _simplify(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The same set of sums from fewer terms, smallest step first."""
    kept: list[Term] = []
    for step, most in sorted(term for term in terms if term[0] > 0 and term[1] > 0):
        for at, (small, count) in enumerate(kept):
            if step % small == 0 and step <= small * (count + 1):
                kept[at] = (small, count + most * (step // small))
                break
        else:
            kept.append((step, most))
    return tuple(kept)


def _choices(term: Term, rest: tuple[Term, ...], target: int) -> range:
    """The multiples of `term` that leave a remainder within the reach of `rest` and divisible by its common factor."""
    step, most = term
    if step == 0:
        return range(most + 1 if 0 <= target <= _reach(rest) else 0)
    first, last = max(0, -((_reach(rest) - target) // step)), min(most, target // step)
    factor = math.gcd(*(other for other, _ in rest)) or 1
    common = math.gcd(step, factor)
    if target % common:
        return range(0)
    period = factor // common
    wanted = target // common * pow(step // common, -1, period)
    return range(first + (wanted - first) % period, last + 1, period)


def _solvable(terms: tuple[Term, ...], target: int, failed: set[tuple[tuple[Term, ...], int]]) -> bool:
    """Whether `target` is a sum of the terms: a bounded linear Diophantine equation."""
    if not terms or not 0 <= target <= _reach(terms):
        return target == 0
    if len(terms) <= 2:
        return bool(_choices(terms[-1], terms[:-1], target))
    if (terms, target) in failed:
        return False
    branches = []
    for at in reversed(range(len(terms))):
        rest = terms[:at] + terms[at + 1 :]
        choices = _choices(terms[at], rest, target)
        if not choices:
            return False
        branches.append((choices, terms[at][0], rest))
    choices, step, rest = min(branches, key=lambda branch: len(branch[0]))
    if any(_solvable(rest, target - step * count, failed) for count in choices):
        return True
    failed.add((terms, target))
    return False


def _indices(axes: list[tuple[int, int]], target: int) -> Iterator[tuple[int, ...]]:
    if not _solvable(_simplify((abs(stride), size - 1) for size, stride in axes), target, set()):
        return
    if not axes:
        yield ()
        return
    (size, stride), later = axes[0], axes[1:]
    choices = _choices((abs(stride), size - 1), _simplify((abs(step), n - 1) for n, step in later), target)
    for count in reversed(choices) if stride < 0 else choices:
        for tail in _indices(later, target - count * abs(stride)):
            yield (size - 1 - count if stride < 0 else count, *tail)


@dataclass(frozen=True)
class View:
    """A region with its dtype and its storage. `data` is the first element's address, and `strides` count bytes."""

    data: Address
    base: Address
    storage_bytes: int
    dtype: str
    itemsize: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def __str__(self) -> str:
        return str(self.info)

    @property
    def info(self) -> TensorInfo:
        offset = (self.data - self.base + 2**63) % 2**64 - 2**63
        return TensorInfo(
            self.dtype, self.itemsize, self.sizes, self.steps, offset // self.itemsize, self.storage_bytes
        )

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides in elements."""
        return tuple(stride // self.itemsize for stride in self.strides)

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def region(self) -> Region:
        return Region(self.data, self.itemsize, self.sizes, self.strides)

    @property
    def span(self) -> range:
        return self.region.span

    @property
    def storage(self) -> range:
        return range(self.base, self.base + self.storage_bytes)

    @property
    def fits(self) -> bool:
        span = self.span
        inside = self.base != 0 and self.base <= span.start and span.stop <= self.storage.stop
        return min(self.sizes, default=0) >= 0 and (not span or inside)

    @property
    def is_contiguous(self) -> bool:
        return self._is_packed(reversed(self.region.axes))

    @property
    def is_dense(self) -> bool:
        """Contiguous after some permutation of its dimensions."""
        return self._is_packed(sorted(self.region.axes, key=lambda axis: axis[1]))

    def _is_packed(self, innermost_first: Iterable[tuple[int, int]]) -> bool:
        expected = self.itemsize
        for size, stride in innermost_first:
            if size != 1 and stride != expected:
                return self.numel == 0
            expected *= size
        return True

    def as_contiguous(self) -> View:
        """What a kernel that ignores strides takes it to be."""
        return replace(self, strides=dense_strides(self.sizes, self.itemsize))

    def without_broadcast(self) -> View:
        """The same bytes, with each dimension that has a zero stride cut to one element."""
        sizes = tuple(size if stride else 1 for size, stride in zip(self.sizes, self.strides, strict=True))
        return replace(self, sizes=sizes)

    def address_of(self, index: Iterable[int]) -> int:
        return self.data + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def unravel(self, position: int) -> list[int]:
        """The index of the element at a position in row-major order."""
        index: list[int] = []
        for size in reversed(self.sizes):
            position, rest = divmod(position, max(size, 1))
            index.insert(0, rest)
        return index

    def index_of(self, address: int) -> tuple[int, ...]:
        """The index of the element at an address. The outermost part may be out of range."""
        rest, index = address - self.data, [0] * len(self.sizes)
        moving = [d for d in range(len(index)) if self.strides[d] > 0]
        order = sorted(moving, key=lambda d: (-self.strides[d], self.sizes[d] == 1))
        if address in self.span:
            order = [d for d in order if self.sizes[d] > 1]
        for d in order:
            index[d], rest = divmod(rest, self.strides[d])
        return tuple(index)


def dense_strides(sizes: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(sizes[d + 1 :]) for d in range(len(sizes)))
