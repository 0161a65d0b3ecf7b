"""A script's input tensor: a dense buffer with its values, and the view of it that is passed on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tensorsan.geometry import dense_strides

Number = Any  # bool, int, float or complex


@dataclass(frozen=True)
class Random:
    """Seeded values: normal ones, or for integers those in [low, high]."""

    low: int = 0
    high: int = 1


Fill = Any  # A number, Random, "range" or "empty"
Pick = int | tuple[int, int]  # One index, or a start and a length.


@dataclass(frozen=True)
class Buffer:
    """The view is `buffer[window].permute(order).expand(sizes)`."""

    dtype: str
    shape: tuple[int, ...]
    window: tuple[Pick, ...]
    order: tuple[int, ...]
    sizes: tuple[int, ...]
    fill: Fill = 0
    values: dict[int, Number] = field(default_factory=dict)  # Where they are not `fill`, by flat index.
    device: str = "cpu"
    requires_grad: bool = False
    rigid: bool = False  # Other views are cut from it by offsets, so its size has to stay.

    @classmethod
    def dense(cls, dtype: str, sizes: tuple[int, ...], **fields: Any) -> Buffer:
        return cls(dtype, sizes, tuple((0, size) for size in sizes), tuple(range(len(sizes))), sizes, **fields)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        bits = "".join(filter(str.isdigit, self.dtype.partition("_")[0]))
        return max(int(bits or 8) // 8, 1)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_constant(self) -> bool:
        """Whether the fill is a number."""
        return not isinstance(self.fill, (Random, str))

    @property
    def lengths(self) -> tuple[int, ...]:
        """The view's sizes before it is expanded."""
        kept = [pick[1] for pick in self.window if isinstance(pick, tuple)]
        return tuple(kept[dim] for dim in self.order)

    @property
    def is_plain(self) -> bool:
        is_whole = self.window == tuple((0, size) for size in self.shape)
        return is_whole and self.order == tuple(sorted(self.order)) and self.sizes == self.lengths

    def index_of(self, flat: int) -> tuple[int, ...]:
        index = []
        for size in reversed(self.shape):
            flat, rest = divmod(flat, size)
            index.append(rest)
        return tuple(index[::-1])

    def mapped(self, change: Callable[[Number], Number], fill: Fill) -> Buffer:
        """With each listed value changed, and a new fill for the rest."""
        values = {flat: change(value) for flat, value in self.values.items() if change(value) != fill}
        return replace(self, fill=fill, values=values)

    def take(self, dim: int, positions: Sequence[int], pick: Pick) -> Buffer:
        """Keeps only these positions along one of the buffer's dimensions. The caller sees to `sizes`."""
        inner, places = math.prod(self.shape[dim + 1 :]), {old: new for new, old in enumerate(positions)}
        values = {}
        for flat, value in self.values.items():
            outer, rest = divmod(flat, self.shape[dim] * inner)
            if (place := places.get(rest // inner)) is not None:
                values[(outer * len(positions) + place) * inner + rest % inner] = value
        shape, window = list(self.shape), list(self.window)
        shape[dim], window[dim] = len(positions), pick
        return replace(self, shape=tuple(shape), window=tuple(window), values=values)

    def trimmed(self, before: int, after: int) -> Buffer:
        """With at most so many elements on each side of the view, along each dimension."""
        buffer = self
        for dim, pick in enumerate(self.window):
            start, length = pick if isinstance(pick, tuple) else (pick, 1)
            first = max(start - before, 0)
            kept = range(first, min(start + length + after, self.shape[dim]))
            if len(kept) < self.shape[dim]:
                buffer = buffer.take(dim, kept, (start - first, length) if isinstance(pick, tuple) else start - first)
        return buffer

    def compact(self) -> Buffer:
        """A contiguous tensor with the view's values."""
        tight = self.trimmed(0, 0)
        strides = dense_strides(self.sizes, 1)
        dims = [dim for dim, pick in enumerate(self.window) if isinstance(pick, tuple)]
        values = {}
        for flat, value in tight.values.items():
            index = tight.index_of(flat)
            values[sum(index[dims[dim]] * stride for dim, stride in zip(self.order, strides, strict=True))] = value
        for size, length, stride in zip(self.sizes, self.lengths, strides, strict=True):
            if size != length:
                values = {flat + copy * stride: value for flat, value in values.items() for copy in range(size)}
        fields = {"fill": self.fill, "values": values, "device": self.device, "requires_grad": self.requires_grad}
        return Buffer.dense(self.dtype, self.sizes, **fields)


def with_layout(dtype: str, sizes: Sequence[int], strides: Sequence[int], offset: int, total: int) -> Buffer | None:
    """A buffer of at least `total` elements whose view has this layout, if slices and a permutation can give it."""
    if 0 in sizes or (not sizes and total <= 1):
        return Buffer.dense(dtype, tuple(sizes))
    moving = [dim for dim, size in enumerate(sizes) if size > 1 and strides[dim]]
    # Dimensions that do not move stay where they are, so that they need no permutation.
    by_stride = iter(sorted(moving, key=lambda dim: -strides[dim]))
    dims = [next(by_stride) if dim in moving else dim for dim in range(len(sizes))]
    shape: list[int] = []
    window: list[Pick] = []
    outer = 0
    for dim in dims:
        if dim not in moving:
            shape.append(1)
            window.append((0, 1))
            continue
        stride = strides[dim]
        extent = outer // stride if outer else -(-total // stride)
        start = (offset % outer if outer else offset) // stride
        if outer % stride or (outer and start + sizes[dim] > extent):
            return None
        shape.append(max(extent, start + sizes[dim]))
        window.append((start, sizes[dim]))
        outer = stride
    if (step := outer or total) > 1:
        shape.append(step)
        window.append(offset % step)
    return Buffer(dtype, tuple(shape), tuple(window), tuple(dims.index(d) for d in range(len(dims))), tuple(sizes))
