"""Drops findings that a team has accepted: by a file, an option, a baseline or a comment."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tensorsan.events import Accepted, AcceptedFinding, KnownFinding
from tensorsan.finding import Finding, Report, merge
from tensorsan.log import read_log
from tensorsan.suppressions import baseline, comments
from tensorsan.suppressions.entry import Suppression
from tensorsan.suppressions.settings import from_file, from_project
from tensorsan.wire import append_event

_Event = TypeVar("_Event", bound=Accepted)


class Suppressions:
    """All the suppressions in force, and which of them have matched."""

    def __init__(self, entries: Iterable[Suppression] = (), known: Iterable[KnownFinding] = ()) -> None:
        self.entries = list({str(entry): entry for entry in entries}.values())  # One file may be read twice.
        self.baseline = baseline.Baseline(known)
        self.reads_comments = True  # Only for a running program: `lint` reads them itself.
        self.used: set[int] = set()

    @classmethod
    def load(cls, files: Sequence[str] = (), folder: str | None = os.curdir) -> Suppressions:
        """Reads `files`, and the tables of the project that `folder` is in. Raises `UsageError`.

        `report.saved.load_accepted` adds what the options say.
        """
        return cls([entry for file in files for entry in from_file(file)] + (from_project(folder) if folder else []))

    def as_event(self, event: type[_Event]) -> _Event:
        return event(entries=[AcceptedFinding(*entry) for entry in self.entries], known=self.baseline.known)

    @classmethod
    def of(cls, events: Sequence[Accepted]) -> Suppressions:
        entries = (Suppression(each.globs, each.source, each.number) for event in events for each in event.entries)
        # pytest publishes the baseline again when it is below a run.
        return cls(entries, next((event.known for event in reversed(events) if event.known), ()))

    def publish(self, log: str) -> bool:
        """Tells the processes that will write to `log`. Returns whether there was anything to tell."""
        if not self.entries and not self.baseline.known:
            return False
        append_event(log, self.as_event(Accepted))
        return True

    @classmethod
    def published(cls, log: str) -> Suppressions:
        return cls.of([event for event in read_log(log)[0].values() if type(event) is Accepted])

    def matches(self, finding: Finding) -> bool:
        return self._is_listed(finding) or self.baseline.matches(finding)

    def _is_listed(self, finding: Finding) -> bool:
        matching = {index for index, entry in enumerate(self.entries) if entry.matches(finding)}
        self.used |= matching
        return bool(matching) or (self.reads_comments and comments.is_ignored(finding))

    def drop(self, report: Report) -> Report:
        """The report without the findings that match, which it counts instead."""
        self.baseline.share_out([finding for finding in report.findings if not self._is_listed(finding)])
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
        """Those in files. A kind is often ignored just in case."""
        return [entry for index, entry in enumerate(self.entries) if index not in self.used and entry.source]
