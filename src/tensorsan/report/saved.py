"""Finds saved reports and merges them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Sequence

from tensorsan.errors import UsageError
from tensorsan.files import is_same_file
from tensorsan.finding import Report
from tensorsan.report.destination import Destination
from tensorsan.report.json_format import read_report
from tensorsan.report.recognition import read_object


def _natural_order(path: str) -> list[str]:
    """Puts node2 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _is_group(name: str) -> bool:
    """A folder, or a pattern, which Windows shells leave to the program."""
    return os.path.isdir(name) or (not os.path.exists(name) and bool(re.search(r"[*?]", name)))


def _is_original(output: Destination) -> bool:
    """Whether it would replace a report that cannot be made again from others."""
    is_report = os.path.isfile(output.path) and os.path.getsize(output.path) > 0 and output.kind == "json"
    return is_report and "merged" not in read_object(output.path)


def _expand(name: str, outputs: Collection[Destination]) -> list[str]:
    if not _is_group(name):
        return [name]
    paths = glob.glob(os.path.join(glob.escape(name), "*.json") if os.path.isdir(name) else name)
    for output in outputs:
        own = [path for path in paths if is_same_file(path, output.path)]
        if own and _is_original(output):
            raise output.refuse(f"it is one of the reports in {name}; give the option another name")
        paths = [path for path in paths if path not in own]  # An earlier merge would count everything twice.
    if not paths:
        raise UsageError(f"there are no reports in {name}")
    return sorted(paths, key=_natural_order)


def _heads_a_pattern(output: Destination, names: Sequence[str]) -> bool:
    """Whether the shell may have made both from one pattern, as in `--json node*.json`."""
    words = [output.name, *names]
    start = os.path.commonprefix(words)  # noqa: RUF071
    matches = {output.name, *glob.glob(f"{glob.escape(start)}*.json")}
    return output.name.endswith(".json") and matches == set(words) and output.name == min(words, key=str.casefold)


def read_saved(names: Sequence[str], outputs: Collection[Destination], json_is_first: bool) -> Report:
    """Reads files, folders and patterns, each file once. Raises `UsageError` if an output would replace one of them."""
    outputs = [output for output in outputs if not output.is_stream]
    suspects = [output for output in outputs if json_is_first and _heads_a_pattern(output, names)]
    for output in filter(_is_original, suspects):
        raise output.refuse("it looks like the first of the reports to read; give --json a name of its own before them")
    paths = {_file_identity(path): path for name in names for path in _expand(name, outputs)}
    total = Report(merged=len(paths) if len(paths) > 1 or suspects or any(map(_is_group, names)) else 0)
    for report in map(read_report, paths.values()):
        total.findings += report.findings
        total.unchecked += report.unchecked
        total.suppressed += report.suppressed
    return total


def _file_identity(path: str) -> object:
    try:
        found = os.stat(path)
    except OSError:
        return path
    return (found.st_dev, found.st_ino) if found.st_ino else os.path.realpath(path)
