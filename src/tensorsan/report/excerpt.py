"""Lays out source lines with labelled spans, for the text and HTML reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorsan.console import printable
from tensorsan.finding import Frame, Step

_LONGEST_LINE = 160  # Generated code can have megabytes on one line.
_CONTEXT = 40


class Mark(NamedTuple):
    """A labelled span of `Line.text`."""

    start: int
    end: int
    label: str


class Line(NamedTuple):
    """A line of source, safe to print. `text` is None where the source is unknown."""

    frame: Frame
    text: str | None
    marks: list[Mark]


def _span(frame: Frame, source: str) -> tuple[int, int]:
    if frame.column is None or not 0 <= frame.column < len(source):
        return len(source) - len(source.lstrip()), len(source)
    if frame.end_column is None or frame.end_line not in (None, frame.line):
        return frame.column, len(source)
    return frame.column, min(max(frame.end_column, frame.column + 1), len(source))


def _shown(source: str) -> str:
    return printable(source.replace("\t", "    "))


def marked_line(labelled: Sequence[tuple[Frame, str]]) -> Line:
    """One line with a mark for each frame, all of which are on that line."""
    frame = labelled[0][0]
    source = next((f.source for f, _ in labelled if f.source), "").rstrip()
    if not source:
        return Line(frame, None, [Mark(0, 0, label) for _, label in labelled])
    spans = [_span(f, source) for f, _ in labelled]
    first = max(0, min(spans)[0] - _CONTEXT) if len(source) > _LONGEST_LINE else 0
    last = first + _LONGEST_LINE
    lead = "..." if first else ""

    def position(column: int) -> int:
        return len(lead + _shown(source[first : min(column, last)]))

    text = lead + _shown(source[first:last]) + ("..." if last < len(source) else "")
    marks = [Mark(position(a), position(b), label) for (a, b), (_, label) in zip(spans, labelled, strict=True)]
    return Line(frame, text, marks)


def story_lines(story: Sequence[Step]) -> list[Line]:
    """The steps' lines in source order, file by file, with labels numbered in order of happening."""
    by_line: dict[tuple[int, int], list[tuple[Frame, str]]] = {}
    files: dict[str, int] = {}
    for number, step in enumerate(story, 1):
        key = files.setdefault(step.frame.file, len(files)), step.frame.line
        label = step.label or step.role
        by_line.setdefault(key, []).append((step.frame, f"{number}. {label}" if len(story) > 1 else label))
    return [marked_line(by_line[key]) for key in sorted(by_line)]
