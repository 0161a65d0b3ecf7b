"""Drops findings that a team has accepted: `--suppress FILE`, and `[tool.tensorsan]` in pyproject.toml."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence

from tensorsan.events import Accepted, AcceptedFinding
from tensorsan.finding import Finding, Report, merge
from tensorsan.log import read_log
from tensorsan.suppressions.entry import Suppression
from tensorsan.suppressions.settings import from_file, from_project
from tensorsan.wire import append_event


class Suppressions:
    """All the suppressions in force, and which of them have matched."""

    def __init__(self, entries: Iterable[Suppression] = ()) -> None:
        self.entries = list(entries)
        self.used: set[int] = set()

    @classmethod
    def load(cls, files: Sequence[str] = (), folder: str = os.curdir) -> Suppressions:
        """Reads `files`, and the settings of the project that `folder` is in. Raises `UsageError`."""
        entries = [entry for file in files for entry in from_file(file)] + from_project(folder)
        return cls({(entry.source, entry.number): entry for entry in entries}.values())

    def publish(self, log: str) -> bool:
        """Tells the processes that will write to `log`. Returns whether there was anything to tell."""
        if not self.entries:
            return False
        append_event(log, Accepted(entries=[AcceptedFinding(*entry) for entry in self.entries]))
        return True

    @classmethod
    def published(cls, log: str) -> Suppressions:
        events = (event for event in read_log(log)[0].values() if isinstance(event, Accepted))
        return cls(Suppression(each.globs, each.source, each.number) for event in events for each in event.entries)

    def matches(self, finding: Finding) -> bool:
        matching = {index for index, entry in enumerate(self.entries) if entry.matches(finding)}
        self.used |= matching
        return bool(matching)

    def drop(self, report: Report) -> Report:
        """The report without the findings that match, which it counts instead."""
        kept: list[Finding] = []
        dropped: list[Finding] = []
        for finding in report.findings:
            (dropped if self.matches(finding) else kept).append(finding)
        return dataclasses.replace(report, findings=kept, suppressed=report.suppressed + len(merge(dropped)))

    def apply(self, report: Report) -> Report:
        """Drops what matches, and only then merges, so that it cannot take another finding on its line with it."""
        report = self.drop(report)
        return dataclasses.replace(report, findings=merge(report.findings))

    def unused(self) -> list[Suppression]:
        return [entry for index, entry in enumerate(self.entries) if index not in self.used]
