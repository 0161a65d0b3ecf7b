"""The HTML report's close-up of a layout or overlap fault: the storage twice, element by element.

One panel has the view's elements, and the other has what was touched. Cells that show the mistake stand out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from tensorsan.finding import Finding
from tensorsan.geometry import Region, dense_strides
from tensorsan.grammar import counted
from tensorsan.report import elements
from tensorsan.report.elements import Occupant

_ROW_CHARACTERS = 100
_FEWEST_COLUMNS, _MOST_COLUMNS = 4, 16

Role = Literal["view", "touched", "misplaced", "wrong", "doubtful", "gap", "outside", "blank"]
Occupants = dict[int, Occupant]


class Reading(NamedTuple):
    """What the two views of a kind are."""

    view: str
    touched: str
    wrong: str
    is_overlap: bool = False  # The mistake is where the two meet. Otherwise it is where they differ.


_LAYOUT = Reading("the view", "as the call takes it", "not in the view")
_READINGS = {
    "strides-ignored": _LAYOUT,
    "write-outside-view": _LAYOUT,
    "overlapping-write": Reading("the output", "the input", "both written and read", is_overlap=True),
    "snapshot-overwritten": Reading("what was kept", "what was written", "kept, and overwritten", is_overlap=True),
}


class Cell(NamedTuple):
    role: Role
    text: str = ""
    hint: str = ""


class Row(NamedTuple):
    offset: int  # Of its first cell, in cells.
    cells: list[Cell]
    after_break: bool  # Rows before it were left out.


class Panel(NamedTuple):
    title: str
    rows: list[Row]


class Comparison(NamedTuple):
    panels: list[Panel]
    legend: dict[Role, str]
    caption: str
    is_whole: bool  # No row of the storage is left out.


def reading(finding: Finding) -> Reading:
    return _READINGS.get(finding.kind, _LAYOUT)


def compare(finding: Finding) -> Comparison | None:
    """None if the finding is about no layout, or its layout cannot be drawn."""
    if not finding.tensor or not (view := elements.region_of(finding.tensor)):
        return None
    size, meaning, access = finding.tensor.storage_bytes, reading(finding), finding.access
    try:
        if finding.touched and (touched := elements.region_of(finding.touched)):
            return (_overlap if meaning.is_overlap else _misreading)(view, touched, size, meaning)
        if finding.kind == "write-outside-view" and access and access.offset is not None:
            return _damage(view, Region(access.offset, max(access.size or 1, 1)), size)
        if finding.kind == "overlapping-write":
            return _repeats(view, size, meaning)
        if finding.kind == "strides-ignored":
            return _layout(view, size, finding)
    except elements.TooIntricate:
        pass
    return None


def _overlap(view: Region, touched: Region, size: int, meaning: Reading) -> Comparison:
    sheet = _Sheet(size, [view, touched])
    owned, other = sheet.occupants
    panels = [
        sheet.panel(meaning.view, lambda at: _element(owned, at, "wrong" if at in other else "view")),
        sheet.panel(meaning.touched, lambda at: _element(other, at, "wrong" if at in owned else "touched")),
    ]
    return sheet.finish(panels, {"view": meaning.view, "touched": meaning.touched, "wrong": meaning.wrong})


def _repeats(view: Region, size: int, meaning: Reading) -> Comparison | None:
    sheet = _Sheet(size, [view])
    [owned] = sheet.occupants
    if not (shared := {place for place, each in owned.items() if each.elements > 1}):
        return None
    panel = sheet.panel(meaning.view, lambda at: _element(owned, at, "wrong" if at in shared else "view"))
    return sheet.finish([panel], {"view": "one element", "wrong": "several elements in one place"})


def _misreading(view: Region, touched: Region, size: int, meaning: Reading) -> Comparison:
    sheet = _Sheet(size, [view, touched])
    owned, taken = sheet.occupants

    def as_taken(place: int) -> Cell | None:
        if place not in owned or place not in taken:
            return _element(taken, place, "wrong")
        return _element(taken, place, "view" if owned[place].first == taken[place].first else "misplaced")

    panels = [sheet.panel(meaning.view, partial(_element, owned)), sheet.panel(meaning.touched, as_taken)]
    return sheet.finish(panels, {"view": meaning.view, "misplaced": "another of its elements", "wrong": meaning.wrong})


def _layout(view: Region, size: int, finding: Finding) -> Comparison:
    """The evidence does not say which bytes the call took. A note on the host may be about a halo."""
    dense = replace(view, strides=dense_strides(view.shape, view.itemsize))
    if dense != view and finding.tensor and (finding.severity != "note" or finding.tensor.device != "cpu"):
        return _misreading(view, dense, size, _LAYOUT._replace(touched="if it is taken as contiguous"))
    sheet = _Sheet(size, [view])
    return sheet.finish([sheet.panel(_LAYOUT.view, partial(_element, sheet.occupants[0]))], {"view": _LAYOUT.view})


def _damage(view: Region, changed: Region, size: int) -> Comparison:
    """The evidence has the first and the last byte that changed, and says nothing of those between."""
    sheet = _Sheet(size, [view], also_shows=[changed])
    [owned] = sheet.occupants

    def as_changed(place: int) -> Cell | None:
        if place in owned:
            return _element(owned, place)
        if any(place <= byte < place + sheet.unit for byte in (changed.low, changed.high - 1)):
            return Cell("wrong", "!", "changed")
        return Cell("doubtful", "?", "may have changed") if place in changed.span else None

    panel = sheet.panel("the view, and what changed outside it", as_changed)
    legend: dict[Role, str] = {"view": _LAYOUT.view, "wrong": "the first and the last that changed"}
    return sheet.finish([panel], legend | {"doubtful": "may have changed"})


class _Sheet:
    """The rows of the storage that every panel shows, and each view's elements in them."""

    def __init__(self, storage_bytes: int, views: list[Region], also_shows: Iterable[Region] = ()) -> None:
        regions = [*views, *also_shows]
        self.unit = math.gcd(*(view.itemsize for view in views))
        self._counts_elements = all(view.itemsize == self.unit for view in views)
        self._storage = range(storage_bytes)
        self._low = min(0, *(region.low for region in regions))
        self._high = max(storage_bytes, *(region.high for region in regions))
        longest = max(len(_label(size - 1 for size in view.shape)) for view in views)
        columns = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _ROW_CHARACTERS // (longest + 1)))
        self._rows = elements.rows(regions, storage_bytes, self.unit, columns)
        self.occupants = [
            {place: each for row in self._rows for place, each in elements.occupants(view, row).items()}
            for view in views
        ]

    def panel(self, title: str, cell_at: Callable[[int], Cell | None]) -> Panel:
        rows, expected = [], min(0, self._rows[0].start)
        for row in self._rows:
            cells = [cell_at(place) or self._background(place) for place in row]
            rows.append(Row(row.start // self.unit, cells, row.start != expected))
            expected = row.stop
        if expected < self._high:
            rows.append(Row(expected // self.unit, [], True))
        return Panel(title, rows)

    def _background(self, place: int) -> Cell:
        return Cell("gap" if place in self._storage else "outside" if self._low <= place < self._high else "blank")

    def finish(self, panels: list[Panel], legend: dict[Role, str]) -> Comparison:
        legend = legend | {"gap": "the rest of the storage", "outside": "outside the storage"}
        used = {cell.role for panel in panels for row in panel.rows for cell in row.cells}
        cell = "an element of the storage" if self._counts_elements else counted(self.unit, "byte")
        caption = f"Each cell is {cell}, in memory order, with its index in the tensor. Offsets are on the left."
        is_whole = not any(row.after_break for row in panels[0].rows)
        return Comparison(panels, {role: text for role, text in legend.items() if role in used}, caption, is_whole)


def _label(index: Iterable[int]) -> str:
    return f"[{','.join(map(str, index))}]"


def _element(occupants: Occupants, place: int, role: Role = "view") -> Cell | None:
    if not (occupant := occupants.get(place)):
        return None
    text, hint = _label(occupant.first), ""
    if occupant.elements > 1:
        text, hint = f"{text} \N{MULTIPLICATION SIGN}{occupant.elements}", f"{text} and {occupant.elements - 1:,} more"
    return Cell(role, text if occupant.starts_here else "", hint)
