"""The file formats of a report. Each loads only when it is asked for, since `run` should start quickly."""

from __future__ import annotations

import importlib
import itertools
import os
from collections.abc import Collection, Mapping

from tensorsan.console import printable
from tensorsan.errors import UsageError
from tensorsan.files import is_same_file
from tensorsan.finding import Report, describe_failure
from tensorsan.report.destination import Destination
from tensorsan.report.placeholders import expand_placeholders

FORMATS = {
    "json": "the report as JSON",
    "sarif": "the report as SARIF 2.1.0, for code scanning",
    "html": "the report as one self-contained page",
}


def destinations(names: Mapping[str, str | None], inputs: Collection[str]) -> dict[str, Destination]:
    """Checks the file that was named for each format. Raises `UsageError`."""
    files = [expand_placeholders(name) for name in names.values() if name is not None]
    for file in filter(_could_be_lost, files):
        if any(is_same_file(file, other) for other in inputs):
            raise UsageError(
                f"will not write to {printable(file)}: it is also an input here; give the option another name"
            )
    chosen = {kind: Destination(name, kind) for kind, name in names.items() if name is not None}
    paths = [destination.path for destination in chosen.values() if not destination.is_stream]
    for first, second in itertools.combinations(paths, 2):
        if is_same_file(first, second):
            raise UsageError(f"two reports would be written to {first}; give each its own file")
    return chosen


def _could_be_lost(file: str) -> bool:
    """A name that is no file yet and has no suffix may just as well be a subcommand of the program's."""
    return os.path.isfile(file) or (not os.path.exists(file) and bool(os.path.splitext(file)[1]))


def write_reports(report: Report, chosen: Mapping[str, Destination]) -> None:
    """Writes every file that can be written, then raises `UsageError` for those that could not."""
    failures = []
    for name, destination in chosen.items():
        try:
            render = getattr(importlib.import_module(f"tensorsan.report.{name}_format"), f"render_{name}")
            destination.write(render(report))
        except UsageError as error:
            failures.append(str(error))
        except Exception as error:
            failures.append(f"cannot write {destination.name}: {describe_failure(error)}")
    if failures:
        raise UsageError("; ".join(failures))
