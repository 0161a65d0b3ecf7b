"""A picture of views inside their storage. It needs no torch, and its size does not grow with the tensors'."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorsan.finding import Access, TensorInfo
from tensorsan.geometry import Region
from tensorsan.grammar import counted
from tensorsan.views.describe import summary

BAR_MARKS = 64
GRID_CHARACTERS = 76
MOST_LINES = 16  # A storage that needs more lines gets an overview and only the telling rows.
ACCESS = "access"
OVERVIEW_TITLE = "the whole storage (# all in the view, + partly, . not at all):"

LEGEND = {
    "element": "0 1 2 order in the view",
    "repeated": "* used more than once",
    "tail": "- the same element goes on",
    "gap": ". not in the view",
    "outside": "x outside the storage",
    "access": "^ accessed",
}


@dataclass(frozen=True)
class Cell:
    role: str  # A key of LEGEND, or "blank".
    text: str = ""
    index: tuple[int, ...] | None = None
    progress: float = 0.0  # How far along the view's order the element is, from 0 to 1.


@dataclass(frozen=True)
class Row:
    """Consecutive cells from the offset `first`: a line for each view, and one for the access if it lands here."""

    first: int
    lines: list[tuple[str, list[Cell]]]
    after_break: bool  # Rows before it were left out.


@dataclass(frozen=True)
class Picture:
    captions: list[str]
    overview: list[tuple[str, str]]  # Per view, a mark for each equal share of the storage. Empty for a small one.
    unit: str  # What one cell is.
    columns: int
    rows: list[Row]


def draw(views: Sequence[tuple[str, TensorInfo]], access: Access | None = None) -> str:
    """Named views of one storage as text, with the bytes of `access` marked."""
    return as_text(compose(views, access))


def compose(views: Sequence[tuple[str, TensorInfo]], access: Access | None = None) -> Picture:
    if not views:
        raise ValueError("there is no view to draw")
    size = max(0, views[0][1].storage_bytes)
    unit = math.gcd(*(info.itemsize for _, info in views)) or 1
    captions = [f"storage: {counted(size, 'byte')} on {views[0][1].device}"]
    captions += [f"{name}: {summary(info)}" for name, info in views]
    regions = [(name, region) for name, info in views if not (region := Region.of(info)).empty]
    hit = Region(access.offset, max(1, access.size or unit)) if access and access.offset is not None else None
    everything = [region for _, region in regions] + ([hit] if hit else [])

    digits = max((len(str(math.prod(region.shape) - 1)) + 1 for _, region in regions), default=1)
    low = min([0, *(region.low // unit for region in everything)])
    high = max([-(-size // unit), *(-(-region.high // unit) for region in everything)])
    columns = _columns([region for _, region in regions], unit, max(high, -low), GRID_CHARACTERS // max(4, digits + 1))
    numbers: Sequence[int] = range(low // columns, -(-high // columns))
    overview = []
    if (-(-high // columns) - low // columns) * len(regions) > MOST_LINES:
        landmarks = (place for region in everything for place in _landmarks(region, columns * unit))
        numbers = sorted({place // unit // columns for place in landmarks})
        if size >= BAR_MARKS * unit:
            overview = [(name, _bar(region, size)) for name, region in regions]
            if hit and hit.meets(Region(0, size)):
                overview.append((ACCESS, _bar(hit, size).translate(str.maketrans("#+.", "^^ "))))

    rows: list[Row] = []
    for number in numbers if regions else ():
        places = range(number * columns * unit, (number + 1) * columns * unit, unit)
        shown = range(low * unit, high * unit)
        lines = [
            (name, [_cell(region, at, unit, size) if at in shown else Cell("blank") for at in places])
            for name, region in regions
        ]
        if hit and any(touched := [hit.meets(Region(at, unit)) for at in places]):
            lines.append((ACCESS, [Cell("access", "^") if here else Cell("blank") for here in touched]))
        expected = rows[-1].first + columns if rows else min(0, number * columns)
        rows.append(Row(number * columns, lines, number * columns != expected))
    same = all(info.itemsize == unit for _, info in views)
    return Picture(captions, overview, "elements" if same else f"cells of {counted(unit, 'byte')}", columns, rows)


def _columns(regions: list[Region], unit: int, cells: int, most: int) -> int:
    """The width of the grid: a stride where one fits, so that a matrix looks like a matrix."""
    strides = {abs(stride) // unit for region in regions for size, stride in region.axes if size > 1}
    fitting = max((stride for stride in strides if 3 <= stride <= most), default=0)
    if cells <= most and not (fitting and len(regions) == 1):
        return max(1, cells)
    if fitting and cells * len(regions) <= fitting * MOST_LINES:
        return fitting
    if fitting:
        return most // fitting * fitting
    return next((width for width in (16, 10, 8, 5, 4) if width <= most), 2)


def _landmarks(region: Region, row_bytes: int) -> set[int]:
    """The places that tell most about a view: both ends, and the first step along its outer dimensions."""
    outer = sorted({abs(stride) for size, stride in region.axes if size > 1})[-3:]
    places = {region.low + step for step in (0, row_bytes, *outer)}
    return {place for place in places if place < region.high} | {region.high - 1}


def _cell(region: Region, place: int, unit: int, size: int) -> Cell:
    indices = list(itertools.islice(region.indices_at(place), 2))
    if indices:
        order = 0
        for position, extent in zip(indices[0], region.shape, strict=True):
            order = order * extent + position
        role, text = ("repeated", f"{order}*") if indices[1:] else ("element", str(order))
        return Cell(role, text, indices[0], order / math.prod(region.shape))
    if region.meets(Region(place, unit)):
        return Cell("tail", "-")
    return Cell("gap", ".") if 0 <= place < size else Cell("outside", "x")


def _bar(region: Region, size: int) -> str:
    marks = ""
    for low, high in itertools.pairwise(size * share // BAR_MARKS for share in range(BAR_MARKS + 1)):
        before, through = region.bytes_below(low), region.bytes_below(high)
        if before is not None and through is not None and through - before == high - low:
            marks += "#"
        else:
            marks += "+" if region.meets(Region(low, high - low)) else "."
    return marks


def legend(picture: Picture) -> str:
    used = {cell.role for row in picture.rows for _, cells in row.lines for cell in cells}
    if "repeated" in used:
        used.add("element")
    unit = [] if picture.unit == "elements" else [f"(in {picture.unit})"]
    return "   ".join([text for role, text in LEGEND.items() if role in used] + unit)


def as_text(picture: Picture) -> str:
    lines = list(picture.captions)
    names = [name for row in picture.rows for name, _ in row.lines]
    name_width = max(map(len, names), default=0)
    if picture.overview:
        lines += ["", OVERVIEW_TITLE]
        lines += [f"{name:<{name_width}} |{marks}|" for name, marks in picture.overview]
    if picture.rows:
        ruler = [f"+{column}" for column in range(picture.columns)]
        texts = [cell.text for row in picture.rows for _, cells in row.lines for cell in cells]
        width = max(map(len, ruler + texts))
        margin = max(len("offset"), *(len(str(row.first)) for row in picture.rows))

        def line(offset: str, name: str, cells: list[str]) -> str:
            return f"{offset:>{margin}}  {name:<{name_width}} {' '.join(text.rjust(width) for text in cells)}".rstrip()

        lines += ["", line("offset", "", ruler)]
        for row in picture.rows:
            if row.after_break:
                lines.append(line("...", "", []))
            for at, (name, cells) in enumerate(row.lines):
                lines.append(line("" if at else str(row.first), name, [cell.text for cell in cells]))
        lines += ["", legend(picture)]
    return "\n".join(lines)
