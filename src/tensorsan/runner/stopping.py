"""When `supervise` ends a program that has not ended by itself."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.events import Enabled
from tensorsan.finding import Finding
from tensorsan.processes import is_running

# A parent may wait for ever for a child that an error has stopped. This long, it may notice by itself.
NOTICE_SECONDS = 10.0


class StopCondition:
    """A deadline. A subclass brings it forward when the log gives it a reason."""

    grace_seconds = 10.0  # From asking the program to end to making it.

    def __init__(self, seconds: float = math.inf) -> None:
        self._deadline = time.monotonic() + seconds

    def stop_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def read(self, diagnosis: Diagnosis, has_ended: bool) -> None:
        """Called whenever the log has grown, and once when the program has ended."""

    def is_met(self) -> bool:
        return time.monotonic() >= self._deadline


class AfterError(StopCondition):
    """`on_finding` gets each finding as it comes, and returns whether it is to stop the program if it is an error.

    Under the debugger a process may sit at its prompt for long, so the time counts from that process's end.
    """

    def __init__(self, on_finding: Callable[[Finding], bool], has_debugger: bool = False) -> None:
        super().__init__()
        self._on_finding = on_finding
        self._has_debugger = has_debugger
        self._failing: set[int | None] = set()

    def read(self, diagnosis: Diagnosis, has_ended: bool) -> None:
        errors = [finding for finding in diagnosis.news() if self._on_finding(finding) and finding.severity == "error"]
        if errors and not diagnosis.program_handles_errors():
            # Those from before the end of a `with enable()` were raised, and may have been caught.
            since = max((at for at, event in diagnosis.events.items() if isinstance(event, Enabled)), default=-1)
            variants = {finding.variant for finding in errors}
            self._failing |= {f.pid for at, f in diagnosis.by_offset().items() if at > since and f.variant in variants}

    def is_met(self) -> bool:
        if any(not (self._has_debugger and pid and is_running(pid)) for pid in self._failing):
            self.stop_within(NOTICE_SECONDS)
        return super().is_met()


def debugged_as(finding: Finding) -> str:
    """How a `Debugged` event names it."""
    return repr((finding.identity, finding.severity))
