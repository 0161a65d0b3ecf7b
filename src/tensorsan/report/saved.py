"""Finds saved reports and merges them, to be printed or as a baseline."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Sequence

from tensorsan.console import short_path
from tensorsan.errors import UsageError
from tensorsan.files import is_same_file
from tensorsan.finding import Report, merge
from tensorsan.options import Options
from tensorsan.report.destination import Destination
from tensorsan.report.json_format import read_report
from tensorsan.report.recognition import read_object
from tensorsan.suppressions import Suppressions, baseline
from tensorsan.suppressions.choices import RULES
from tensorsan.suppressions.entry import Suppression

NEW_BASELINE = "to make a new baseline, run with an empty --baseline= and with --json"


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


def reports_in(name: str) -> list[str]:
    """The file itself, or those of a folder or a pattern."""
    if not _is_group(name):
        return [name]
    return glob.glob(os.path.join(glob.escape(name), "*.json") if os.path.isdir(name) else name)


def _expand(name: str, outputs: Collection[Destination]) -> list[str]:
    paths = reports_in(name)
    for output in outputs if _is_group(name) else ():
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


def load_accepted(options: Options, files: Sequence[str] = (), folder: str | None = os.curdir) -> Suppressions:
    """`Suppressions.load`, with the kinds to ignore and the baseline. Raises `UsageError`."""
    names = filter(None, options.ignore.split(","))
    ignored = [Suppression({"rule" if name in RULES else "kind": name}, "", 0) for name in names]
    if options.baseline and not (os.path.exists(options.baseline) or _is_group(options.baseline)):
        raise UsageError(f"there is no baseline {short_path(options.baseline)}; {NEW_BASELINE}")
    known = merge(read_saved([options.baseline], [], json_is_first=False).findings) if options.baseline else []
    return Suppressions(Suppressions.load(files, folder).entries + ignored, map(baseline.describe, known))


def _file_identity(path: str) -> object:
    try:
        found = os.stat(path)
    except OSError:
        return path
    return (found.st_dev, found.st_ino) if found.st_ino else os.path.realpath(path)
