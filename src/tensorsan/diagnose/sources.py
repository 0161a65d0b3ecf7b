"""The text of source lines, from files and from notebook cells."""

from __future__ import annotations

import linecache

from tensorsan.events import Cell, Site
from tensorsan.finding import Frame

_cells: dict[str, Cell] = {}


def learn_cell(cell: Cell) -> None:
    """A cell that is run again keeps its file and gets a new name, so the latest counts."""
    _cells[cell.file] = cell


def look_up(file: str, *numbers: int) -> tuple[str, list[str]]:
    """The name by which the user knows a file, and those lines of it. A line that is unknown is empty."""
    if file in _cells:
        file, lines = _cells[file].name, _cells[file].lines
    else:
        linecache.checkcache(file)
        lines = linecache.getlines(file)
    return file, [lines[number - 1].rstrip("\r\n") if 0 < number <= len(lines) else "" for number in numbers]


def frame_of(site: Site | None) -> Frame | None:
    if not site:
        return None
    line, column, end_line, end_column = site.position
    file, (source, last) = look_up(site.file, line, end_line)
    if not source or column < 0:
        return Frame(file, line, site.function, source=source or None)
    start, end = _characters(source, column), _characters(last, end_column)
    return Frame(file, line, site.function, start, end_line, end, source)


def _characters(text: str, byte_column: int) -> int:
    return len(text.encode(errors="replace")[:byte_column].decode(errors="ignore"))
