"""Reads a log in which the program may have had its own say, with `enable(ignore=...)` or `disable()`."""

from __future__ import annotations

import dataclasses
import itertools

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.events import Scope
from tensorsan.finding import Finding, Report, merge
from tensorsan.suppressions import Suppressions


class ScopedDiagnosis(Diagnosis):
    """Leaves out each finding that the scope in which it was recorded does not want."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.hidden: dict[int, Finding] = {}  # By offset.
        self._scope_at: dict[int, Scope] = {}
        self._latest: dict[int | None, Scope] = {}  # By process. None is for those that have no scope of their own.
        self._named: dict[str, Scope] = {}
        self._suppressions: dict[int, Suppressions] = {}  # By the scope's id.
        self._events_read = 0

    def by_offset(self, is_final: bool = False) -> dict[int, Finding]:
        found = super().by_offset(is_final)
        for offset, event in itertools.islice(self.events.items(), self._events_read, None):
            if isinstance(event, Scope):
                self._latest[event.pid] = self._named.get(event.like, event)
                self._named |= {event.name: event} if event.name else {}
                if event.reaches_children:
                    self._latest[None] = dataclasses.replace(event, is_off=False)
            elif scope := self._latest.get(event.pid, self._latest.get(None)):
                self._scope_at[offset] = scope
        self._events_read = len(self.events)
        self.hidden = {offset: finding for offset, finding in found.items() if self._hides(offset, finding)}
        return {offset: finding for offset, finding in found.items() if offset not in self.hidden}

    def _hides(self, offset: int, finding: Finding) -> bool:
        scope = self._scope_at.get(offset)
        if not scope or scope.is_off:
            return bool(scope)
        if id(scope) not in self._suppressions:
            self._suppressions[id(scope)] = Suppressions.of([scope])
        return self._suppressions[id(scope)].matches(finding)

    def report(self) -> Report:
        report = super().report()
        suppressed = (finding for offset, finding in self.hidden.items() if not self._scope_at[offset].is_off)
        report.suppressed += len(merge(suppressed))
        return report
