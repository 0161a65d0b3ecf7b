"""Finds saved reports and merges them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Sequence

from tensorsan.errors import UsageError
from tensorsan.finding import Report
from tensorsan.report.json_format import read_report


def _natural_order(path: str) -> list[str]:
    """Puts node2 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _expand(name: str, written: Collection[str]) -> list[str]:
    if os.path.isdir(name):
        pattern = os.path.join(glob.escape(name), "*.json")
    elif not os.path.exists(name) and re.search(r"[*?]", name):  # Windows shells leave this to the program.
        pattern = name
    else:
        return [name]
    # The merged report of an earlier call would count everything twice.
    paths = [path for path in glob.glob(pattern) if os.path.realpath(path) not in written]
    if not paths:
        raise UsageError(f"there are no reports in {name}")
    return sorted(paths, key=_natural_order)


def read_saved(names: Sequence[str], written: Collection[str]) -> Report:
    """Reads files, folders and patterns, each file once. `written` has the real paths of this call's own reports."""
    paths = {os.path.realpath(path): path for name in names for path in _expand(name, written)}
    total = Report()
    for report in map(read_report, paths.values()):
        total.findings += report.findings
        total.unchecked += report.unchecked
        total.suppressed += report.suppressed
    return total
