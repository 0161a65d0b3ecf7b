"""`--baseline`: knows an earlier report's findings again, by what stays the same while code is edited around them."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from tensorsan.events import KnownFinding
from tensorsan.finding import SEVERITIES, Finding
from tensorsan.libraries.installed import SITE_NAMES

_COMMENT = re.compile(r"\s(#|//).*")
_CELL = re.compile(r"In\[\d+\]")
_RANKS: dict[str, int] = {name: rank for rank, name in enumerate(reversed(SEVERITIES))}


def reaches(severity: str, threshold: str) -> bool:
    """Whether it is at least as bad."""
    return _RANKS[severity] >= _RANKS[threshold]


def describe(finding: Finding) -> KnownFinding:
    culprit, callee = finding.culprit, finding.rule or finding.operator or finding.function or ""
    if finding.libraries:
        key = [finding.symbol or "", *sorted(PurePath(path).name for path in finding.libraries)]
    elif not culprit:
        key = [callee or finding.message]
    else:
        code = "".join(_COMMENT.sub("", culprit.source or "").split()).replace("'", '"')
        is_cell = culprit.file.endswith(".ipynb") or _CELL.fullmatch(culprit.file)  # Their numbers change.
        key = [_CELL.sub("In", PurePath(culprit.file).name), "" if is_cell else culprit.function, code]
    file, line = (culprit.file, culprit.line) if culprit and not finding.libraries else ("", 0)
    return KnownFinding([finding.kind, *key], finding.severity, file, line, callee, finding.count > 1)


class Baseline:
    """Each of its findings stands for one line of today's code: the first that has a finding like it."""

    def __init__(self, known: Iterable[KnownFinding] = ()) -> None:
        self.known = list(known)
        self._free: dict[tuple[str, ...], list[KnownFinding]] = defaultdict(list)
        self._taken: dict[tuple[object, ...], KnownFinding] = {}  # By identity.
        for each in self.known:
            self._free[tuple(each.key)].append(each)

    def matches(self, finding: Finding, may_have_moved: bool = True) -> bool:
        if not self.known:
            return False
        now = describe(finding)
        free, taken = self._free[tuple(now.key)], self._taken.get(finding.identity)
        if taken and _covers(taken, now):
            return True
        fitting = [each for each in free if _covers(each, now) and (may_have_moved or each.line == now.line)]
        if not fitting:
            return False
        # The mildest that will do, since a worse one may be needed for another line.
        best = min(fitting, key=lambda each: (_RANKS[each.severity], each.file != now.file, each.line != now.line))
        free.remove(best)
        free += [taken] if taken else []
        self._taken[finding.identity] = best
        return True

    def count_unused(self) -> int:
        return len(self.known) - len(self._taken)


def _covers(known: KnownFinding, now: KnownFinding) -> bool:
    # A report names only the first of a line's callees, and light checks know no operator.
    is_same_call = known.callee == now.callee or known.has_repeats or not (known.callee and now.callee)
    return is_same_call and reaches(known.severity, now.severity) and _is_same_file(known.file, now.file)


def _is_same_file(earlier: str, file: str) -> bool:
    """Their names are equal. The earlier path may be from another checkout, or relative."""
    parts = (part for part in reversed(PurePath(earlier).parts[:-1]) if part != os.pardir)
    return earlier == file or all(old == new for old, new in zip(parts, _folders_in_project(file), strict=False))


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
