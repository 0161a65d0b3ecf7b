"""Tells apart twins, which are lines with the same text in functions of the same name, by the code around them."""

from __future__ import annotations

import ast
import bisect
import dataclasses
import functools
import re
import zlib
from collections import defaultdict

from tensorsan.diagnose import sources, syntax
from tensorsan.events import Site
from tensorsan.finding import Finding, Frame

REACH = 4  # Lines of code on each side.
_LONGEST_LINE = 2000
_STRING = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_PYTHON_COMMENT, _C_COMMENT = re.compile(f"{_STRING}|#.*"), re.compile(f"{_STRING}|//.*")
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".hip")


def code_of(frame: Frame) -> str:
    """Its line, without what a formatter may change."""
    return _code(frame.source or "", frame.file)


def _code(line: str, file: str) -> str:
    comment = _C_COMMENT if file.endswith(_C_SUFFIXES) else _PYTHON_COMMENT
    return "".join(comment.sub(r"\1", line[:_LONGEST_LINE]).split()).replace("'", '"')


def add_to(finding: Finding) -> Finding:
    """For a report that may become a baseline."""
    if not finding.culprit or not (file := _file_of(finding.culprit)):
        return finding
    return dataclasses.replace(finding, neighbours=file.neighbours(finding.culprit.line))


def of_twins(frame: Frame) -> dict[int, str]:
    """By line, with the frame's own. Empty if its file is gone, or has changed since."""
    file = _file_of(frame)
    return {line: file.neighbours(line) for line in file.twins(frame.line)} if file else {}


def likeness(earlier: str, now: str) -> float:
    """Highest for equal neighbours. Near lines count most, and those that have shifted count less."""
    old, new = earlier.split(), now.split()
    if not old or not new:
        return 0
    score = float(REACH * (old[0] == new[0]))
    for side in (slice(1, 1 + REACH), slice(1 + REACH, 1 + 2 * REACH)):
        for place, digest in enumerate(old[side]):
            shifts = [abs(place - other) for other, each in enumerate(new[side]) if each == digest]
            score += 1 / (1 + place + min(shifts)) if shifts else 0
    return score


class _File:
    def __init__(self, name: str, lines: tuple[str, ...]) -> None:
        self.code = {number: code for number, line in enumerate(lines, 1) if (code := _code(line, name))}
        self._numbers = list(self.code)
        site = Site(file=name, function="", position=[])
        self._scopes: dict[int, list[str]] = defaultdict(list)  # The classes and functions, outermost first.
        for node in () if name.endswith(_C_SUFFIXES) else ast.walk(syntax.tree_of(site)):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                for number in range(node.lineno, (node.end_lineno or 0) + 1):
                    self._scopes[number].append(node.name)

    def twins(self, line: int) -> list[int]:
        alike = (number for number, code in self.code.items() if code == self.code[line])
        return [number for number in alike if self._scopes[number][-1:] == self._scopes[line][-1:]]

    def neighbours(self, line: int) -> str:
        """Digests of its scope, of the lines above it and of those below it, each nearest first."""
        at = bisect.bisect_left(self._numbers, line)
        places = [at + sign * distance for sign in (-1, 1) for distance in range(1, REACH + 1)]
        texts = [self.code[self._numbers[place]] if 0 <= place < len(self._numbers) else "" for place in places]
        return " ".join(map(_digest, [".".join(self._scopes[line]), *texts]))


def _digest(text: str) -> str:
    """Too short to give the source away."""
    return f"{zlib.crc32(text.encode(errors='replace')) & 0xFFFF:04x}"


_read = functools.lru_cache(maxsize=16)(_File)


def _file_of(frame: Frame) -> _File | None:
    file = _read(frame.file, tuple(sources.lines_of(frame.file)))
    return file if file.code.get(frame.line) == code_of(frame) else None
