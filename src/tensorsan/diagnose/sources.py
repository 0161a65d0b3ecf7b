"""The text of source lines, from files and from notebook cells."""

from __future__ import annotations

import linecache
from collections.abc import Iterable

from tensorsan.events import Event

_cells: dict[str, Event] = {}


def learn_cells(events: Iterable[Event]) -> None:
    """A cell that is run again keeps its file and gets a new name."""
    _cells.update((event["file"], event) for event in events if {"file", "name", "lines"} <= event.keys())


def look_up(file: str, *numbers: int) -> tuple[str, list[str]]:
    """The name by which the user knows a file, and those lines of it. A line that is unknown is empty."""
    if file in _cells:
        file, lines = _cells[file]["name"], _cells[file]["lines"]
    else:
        linecache.checkcache(file)
        lines = linecache.getlines(file)
    return file, [lines[number - 1].rstrip("\r\n") if 0 < number <= len(lines) else "" for number in numbers]
