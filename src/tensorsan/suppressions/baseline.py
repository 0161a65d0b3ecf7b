"""`--baseline`: knows an earlier report's findings again, by what stays the same while code is edited around them."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from tensorsan.events import KnownFinding
from tensorsan.finding import SEVERITIES, Finding, Frame
from tensorsan.libraries.installed import SITE_NAMES
from tensorsan.suppressions import neighbours

_CELL = re.compile(r"In\[\d+\]")
_RANKS: dict[str, int] = {name: rank for rank, name in enumerate(reversed(SEVERITIES))}


def reaches(severity: str, threshold: str) -> bool:
    """Whether it is at least as bad."""
    return _RANKS[severity] >= _RANKS[threshold]


def describe(finding: Finding) -> KnownFinding:
    return _describe_at(finding, finding.culprit, _other_end(finding))


def _other_end(finding: Finding) -> Frame | None:
    """Triton's interpreter has either the launch or the kernel's line blamed, by which check saw the fault."""
    culprit, native = finding.culprit, finding.native
    if not culprit or not native or native.library:
        return None
    if not _is_in_kernel(finding):
        return next((step.frame for step in finding.story if step.role == "kernel"), None)
    calls = zip([culprit, *finding.callers], finding.callers, strict=False)
    return next((caller for frame, caller in calls if frame.function == finding.function), None)


def _is_in_kernel(finding: Finding) -> bool:
    culprit, native = finding.culprit, finding.native
    return bool(culprit and native and (culprit.file, culprit.line) == (native.file, native.line))


def _describe_at(finding: Finding, frame: Frame | None, other_end: Frame | None) -> KnownFinding:
    callee = finding.rule or finding.operator or finding.function or ""
    if finding.libraries:
        key = [finding.symbol or "", *sorted(PurePath(path).name for path in finding.libraries)]
    elif not frame:
        key = [callee or finding.message]
    else:
        is_cell = frame.file.endswith(".ipynb") or _CELL.fullmatch(frame.file)  # Their numbers change.
        key = [_CELL.sub("In", PurePath(frame.file).name), "" if is_cell else frame.function, neighbours.code_of(frame)]
    file, line = (frame.file, frame.line) if frame and not finding.libraries else ("", 0)
    return KnownFinding(
        key=[finding.kind, *key],
        severity=finding.severity,
        file=file,
        line=line,
        callee=callee,
        has_repeats=finding.count > 1,
        neighbours=(frame is finding.culprit and finding.neighbours) or "",
        other_end=neighbours.code_of(other_end) if other_end else "",
    )


class Baseline:
    """Each of its findings stands for one line of today's code."""

    def __init__(self, known: Iterable[KnownFinding] = ()) -> None:
        self.known = list(known)
        self.reads_source = True
        self._alike: dict[tuple[str, ...], list[int]] = defaultdict(list)  # By key, as indices into `known`.
        self._taken: dict[tuple[object, ...], int] = {}  # By identity.
        for index, each in enumerate(self.known):
            self._alike[tuple(each.key)].append(index)

    def matches(self, finding: Finding) -> bool:
        if not self.known:
            return False
        other_end = _other_end(finding)
        if self._take(finding, finding.culprit, other_end):
            return True
        return bool(other_end) and self._take(finding, other_end, finding.culprit)

    def share_out(self, findings: Sequence[Finding]) -> None:
        """Before a whole report is matched: lets the findings that are most like known ones choose first."""

        def claim(finding: Finding) -> tuple[float, bool]:
            now = describe(finding)
            return max((_claim(self.known[index], now) for index in self._alike[tuple(now.key)]), default=(0, False))

        for finding in sorted(findings, key=claim, reverse=True) if self.known else ():
            self.matches(finding)

    def _take(self, finding: Finding, frame: Frame | None, other_end: Frame | None) -> bool:
        """As if `frame` were the culprit."""
        now, identity = _describe_at(finding, frame, other_end), dataclasses.replace(finding, culprit=frame).identity
        alike = {i: self.known[i] for i in self._alike[tuple(now.key)] if _is_same_file(self.known[i].file, now.file)}
        # A launch that is known for one line of its kernel must not hide another, which has a finding of its own.
        is_strict = frame is not finding.culprit and _is_in_kernel(finding)
        fitting = {index for index, each in alike.items() if _covers(each, now, is_strict)}
        if self._taken.get(identity) in fitting:
            return True
        fitting -= set(self._taken.values())
        if fitting and frame and self.reads_source and (twins := neighbours.of_twins(frame)):
            now.neighbours = twins[frame.line]
            bars = _bars(tuple((index, each.neighbours) for index, each in alike.items()), tuple(twins.values()))
            fitting = {index for index in fitting if _claim(alike[index], now)[0] >= bars.get(index, 0)}
        if not fitting:
            return False
        # The mildest that will do, since a worse one may be needed for another line.
        self._taken[identity] = max(
            fitting, key=lambda i: (-_RANKS[alike[i].severity], alike[i].file == now.file, _claim(alike[i], now))
        )
        return True

    def count_unused(self) -> int:
        return len(self.known) - len(self._taken)


def _claim(known: KnownFinding, now: KnownFinding) -> tuple[float, bool]:
    return neighbours.likeness(known.neighbours, now.neighbours), known.line == now.line


@functools.lru_cache(maxsize=64)
def _bars(known: tuple[tuple[int, str], ...], twins: tuple[str, ...]) -> dict[int, float]:
    """Pairs known findings with twins, likest first. A line that is less like one than its partner is another line."""
    pairs = ((neighbours.likeness(old, new), index, twin) for index, old in known for twin, new in enumerate(twins))
    bars: dict[int, float] = {}
    paired = set()
    for score, index, twin in sorted(pairs, reverse=True):
        if index not in bars and twin not in paired:
            bars[index] = score
            paired.add(twin)
    return bars


def _covers(known: KnownFinding, now: KnownFinding, is_strict: bool) -> bool:
    """A report names only the first of a line's callees, and not every check knows the operator or the other end."""
    pairs = (known.callee, now.callee), (known.other_end, now.other_end)
    is_same_call = all(old == new or not (old and new) for old, new in pairs) or (known.has_repeats and not is_strict)
    return is_same_call and reaches(known.severity, now.severity)


def _is_same_file(earlier: str, file: str) -> bool:
    """Their names are equal. The earlier path may be from another checkout, or relative."""
    if earlier == file:
        return True
    parts = (part for part in reversed(PurePath(earlier).parts[:-1]) if part != os.pardir)
    return all(old == new for old, new in zip(parts, _folders_in_project(file), strict=False))


@functools.lru_cache(maxsize=1024)
def _folders_in_project(file: str) -> list[str]:
    """Innermost first: up to the repository's root, or without one, as far as the folders are packages."""
    try:
        folders = PurePath(os.path.abspath(file)).parents
    except OSError:  # The working folder was removed.
        return []
    for depth, folder in enumerate(folders):
        if folder.name in SITE_NAMES or os.path.exists(folder / ".git"):
            return [each.name for each in list(folders)[:depth]]
    names = []
    for folder in folders:
        if not os.path.exists(folder / "__init__.py"):
            break
        names.append(folder.name)
    return names
