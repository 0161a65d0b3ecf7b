"""The text of source lines, from files and from notebook cells."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence

from tensorsan.events import Cell, Site
from tensorsan.finding import Frame

# After a graph break, Dynamo runs the rest of a function as a new one.
_RESUMED = re.compile(r"^(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+$")

_cells: dict[str, Cell] = {}


def learn_cell(cell: Cell) -> None:
    """A cell that is run again keeps its file and gets a new name, so the latest counts."""
    _cells[cell.file] = _cells[cell.name] = cell


def lines_of(file: str) -> list[str]:
    if file in _cells:
        return _cells[file].lines
    linecache.checkcache(file)
    return linecache.getlines(file)


def look_up(file: str, *numbers: int) -> tuple[str, list[str]]:
    """The name by which the user knows a file, and those lines of it. A line that is unknown is empty."""
    lines, name = lines_of(file), _cells[file].name if file in _cells else file
    return name, [lines[number - 1].rstrip("\r\n") if 0 < number <= len(lines) else "" for number in numbers]


def frames_of(stack: Sequence[Site]) -> list[Frame]:
    """Without the frames that only stand for a function that torch.compile has taken apart."""
    frames: list[Frame] = []
    for inner, site in zip([None, *stack], stack, strict=False):
        frame = frame_of(site)
        is_same = inner and frame and (frame.file, frame.function) == (frames[-1].file, frames[-1].function)
        if frame and not (is_same and inner and (inner.is_traced or _RESUMED.match(inner.function))):
            frames.append(frame)
    return frames


def frame_of(site: Site | None) -> Frame | None:
    if not site:
        return None
    line, column, end_line, end_column = site.position
    file, (source, last) = look_up(site.file, line, end_line)
    function = _RESUMED.sub(r"\1", site.function)
    if not source or column < 0:
        return Frame(file, line, function, source=source or None)
    start, end = _characters(source, column), _characters(last, end_column)
    return Frame(file, line, function, start, end_line, end, source)


def _characters(text: str, byte_column: int) -> int:
    return len(text.encode(errors="replace")[:byte_column].decode(errors="ignore"))
