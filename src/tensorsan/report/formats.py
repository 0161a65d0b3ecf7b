"""The file formats of a report. Each loads only when it is asked for, since `run` should start quickly."""

from __future__ import annotations

import importlib
from collections.abc import Mapping

from tensorsan.errors import UsageError
from tensorsan.finding import Report
from tensorsan.report.files import Destination

FORMATS = {
    "json": "the report as JSON",
    "sarif": "the report as SARIF 2.1.0, for code scanning",
    "html": "the report as one self-contained page",
}


def destinations(names: Mapping[str, str | None]) -> dict[str, Destination]:
    """Checks the file that was named for each format. Raises `UsageError`."""
    chosen = {format_name: Destination(name) for format_name, name in names.items() if name is not None}
    files = [destination.path for destination in chosen.values() if not destination.is_stream]
    for path in files:
        if files.count(path) > 1:
            raise UsageError(f"two reports would be written to {path}; give each its own file")
    return chosen


def write_reports(report: Report, chosen: Mapping[str, Destination]) -> None:
    """Writes every file that can be written, then raises `UsageError` for those that could not."""
    failures = []
    for name, destination in chosen.items():
        render = getattr(importlib.import_module(f"tensorsan.report.{name}_format"), f"render_{name}")
        try:
            destination.write(render(report))
        except UsageError as error:
            failures.append(str(error))
    if failures:
        raise UsageError("; ".join(failures))
