"""One file's text, and the findings that the rules record against it."""

from __future__ import annotations

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tensorsan.finding import Finding, Frame, Step, Unchecked
from tensorsan.kinds import KINDS
from tensorsan.lint.rules import Rule

IGNORE = re.compile(r"tensorsan:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w(=-]|\s*\[))")
MOST_DEPTH = 500
MOST_PER_LINE = 8  # Findings. Each holds its whole line.


class Unreadable(Exception):
    """The file cannot be checked. The message says why."""


class TooDeep(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"its code is nested more than {MOST_DEPTH} deep, or more than Python's parser allows")


def ignored_names(comment: str) -> set[str]:
    """Kinds and rules, or "*" for all."""
    if not (match := IGNORE.search(comment)):
        return set()
    if match[1] is not None:
        return {name.strip() for name in match[1].split(",")}
    # Whoever has forgotten the brackets does not mean all kinds.
    words = re.findall(r"[\w-]+", comment[match.end() :])
    return set(itertools.takewhile({*KINDS, *(rule.title for rule in Rule)}.__contains__, words)) or {"*"}


def decode(data: bytes) -> str:
    """UTF-8 with plain newlines. Other bytes can only be in comments and strings, so replacing them keeps the code."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace").read()


@dataclass(frozen=True)
class Span:
    """Lines count from 1 and columns in UTF-8 bytes, as both parsers give them."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass
class Source:
    path: str
    lines: list[str]
    # For a notebook: each line's number in the file, and its place in words.
    origins: dict[int, tuple[int, str]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    ignored: int = 0
    _ignores: dict[int, set[str]] = field(default_factory=dict)
    _seen: set[tuple[str, Span]] = field(default_factory=set)
    _per_line: Counter[int] = field(default_factory=Counter)
    _encoded: dict[int, bytes] = field(default_factory=dict)

    def read_comments(self, comments: Iterable[tuple[int, int, str]]) -> None:
        """Takes the line, column and text of comments. One that has a line to itself is about the next line."""
        for line, column, text in comments:
            if names := ignored_names(text):
                alone = not self.lines[line - 1][:column].strip()
                self._ignores.setdefault(line + text.count("\n") + 1 if alone else line, set()).update(names)

    def quote(self, span: Span, most: int = 48) -> str:
        """The code on one line, shortened in the middle."""
        lines = [
            self._bytes(line)[span.column * (line == span.line) : span.end_column if line == span.end_line else None]
            for line in range(span.line, span.end_line + 1)
        ]
        text = " ".join(b" ".join(lines).decode(errors="replace").split())
        return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[-most // 2 + 1 :]}"

    def _bytes(self, line: int) -> bytes:
        if line not in self._encoded:
            self._encoded[line] = self.lines[line - 1].encode()
        return self._encoded[line]

    def report(
        self,
        rule: Rule,
        span: Span,
        *,
        statement: Span,
        function: str,
        message: str,
        label: str,
        fix: str,
        story: Sequence[tuple[str, Span, str]] = (),
        doubt: str = "",
    ) -> None:
        """A `doubt` makes it a note, and says what would settle it."""
        if (rule.kind, span) in self._seen:
            return
        self._seen.add((rule.kind, span))
        lines = {*range(span.line, span.end_line + 1), statement.line, statement.end_line}
        if any(self._ignores.get(line, set()) & {"*", rule.kind, rule.title} for line in lines):
            self.ignored += 1
            return
        self._per_line[span.line] += 1
        if self._per_line[span.line] > MOST_PER_LINE:
            return
        self.findings.append(
            Finding(
                rule.kind,
                "note" if doubt else "warning",
                message,
                culprit=self._frame(span, function),
                label=label,
                story=[Step(role, self._frame(where, function), text) for role, where, text in story],
                help=f"{fix}. But {doubt}" if doubt else fix,
                rule=rule.title,
            )
        )

    def _frame(self, span: Span, function: str) -> Frame:
        def characters(line: int, column: int) -> int:
            return len(self._bytes(line)[:column].decode(errors="ignore"))

        line, place = self.origins.get(span.line, (span.line, function))
        return Frame(
            self.path,
            line,
            place,
            characters(span.line, span.column),
            line + span.end_line - span.line,
            characters(span.end_line, span.end_column),
            self.lines[span.line - 1],
        )
