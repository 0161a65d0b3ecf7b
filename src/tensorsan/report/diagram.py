"""The HTML report's overview: a view, another view and an access against their storage, on one axis of bytes."""

from __future__ import annotations

from typing import NamedTuple

from tensorsan.finding import Access, TensorInfo
from tensorsan.grammar import counted

# Positions are percentages of the picture's width. The storage lies between two margins for what is outside it.
_MARGIN = 14.0
_STORAGE = 100 - 2 * _MARGIN
_THINNEST = 0.25
_MOST_RUNS = 256


class Bar(NamedTuple):
    x: float
    width: float


class Track(NamedTuple):
    bars: list[Bar]
    has_hidden_gaps: bool  # The view skips bytes at a finer grain than can be drawn.


class Diagram(NamedTuple):
    storage: Bar
    view: Track
    touched: Track | None
    access: Bar | None
    caption: str


def view_runs(tensor: TensorInfo) -> tuple[list[tuple[int, int]], bool]:
    """The view's bytes as (start, end) runs, and whether runs had to be joined across gaps to keep them few."""
    if any(size <= 0 for size in tensor.shape):
        return [], False
    first = tensor.offset * tensor.itemsize
    axes = []
    for size, stride in zip(tensor.shape, tensor.strides, strict=False):
        first += min(0, (size - 1) * stride * tensor.itemsize)
        if size > 1 and stride:
            axes.append((abs(stride * tensor.itemsize), size))
    axes.sort(reverse=True)
    length, joined = tensor.itemsize, False
    while axes:
        step, size = axes[-1]
        if step > length and not _exceeds([size for _, size in axes], _MOST_RUNS):
            break
        joined |= step > length
        length += step * (size - 1)
        axes.pop()
    starts = {first}
    for step, size in axes:
        starts = {start + step * index for start in starts for index in range(size)}
    return [(start, start + length) for start in sorted(starts)], joined


def _exceeds(sizes: list[int], limit: int) -> bool:
    product = 1
    return any((product := product * size) > limit for size in sizes)


def _bytes(number: int) -> str:
    return counted(number, "byte")


def _position(access: Access, storage_bytes: int) -> str:
    offset, size = access.offset or 0, access.size or 1
    what = f"The access of {_bytes(size)}" if access.size else "The access"
    if offset < 0:
        return f"{what} starts {_bytes(-offset)} before the storage."
    if offset > storage_bytes:
        return f"{what} starts {_bytes(offset - storage_bytes)} past the storage's end."
    if offset == storage_bytes:
        return f"{what} starts at the first byte past the storage's end."
    overhang = offset + size - storage_bytes
    ending = f" and ends {_bytes(overhang)} past its end" if overhang > 0 else ""
    return f"{what} starts at byte {offset:,} of the storage{ending}."


def diagram(tensor: TensorInfo, access: Access | None, touched: TensorInfo | None = None) -> Diagram:
    runs, joined = view_runs(tensor)
    other_runs, other_joined = view_runs(touched) if touched else ([], False)
    total = max(tensor.storage_bytes, 0)
    accessed = []
    sentences = []
    if access and access.offset is not None:
        accessed = [(access.offset, access.offset + max(access.size or 1, 1))]
        sentences.append(_position(access, total))
    edges = [0, total, *(edge for run in runs + other_runs + accessed for edge in run)]
    scale = _STORAGE / max(total, 1)
    before = min(scale, _MARGIN / max(-min(edges), 1))
    after = min(scale, _MARGIN / max(max(edges) - total, 1))
    end = _MARGIN + (_STORAGE if total else 0)

    def x(byte: int) -> float:
        if byte < 0:
            return _MARGIN + byte * before
        return _MARGIN + byte * scale if byte <= total else end + (byte - total) * after

    def bar(start: int, stop: int) -> Bar:
        width = max(x(stop) - x(start), _THINNEST)
        return Bar(round(max(0.0, min(x(start), 100 - width)), 3), round(width, 3))

    if joined or other_joined:
        sentences.append("A pale bar has gaps too fine to draw.")
    if total and (before < scale or after < scale):
        sentences.append("Distances outside the storage are not to scale.")
    view = Track([bar(*run) for run in runs], joined)
    other = Track([bar(*run) for run in other_runs], other_joined) if touched else None
    return Diagram(bar(0, total), view, other, bar(*accessed[0]) if accessed else None, " ".join(sentences))
