"""When `supervise` ends a program that has not ended by itself."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.finding import Finding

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
    """`on_finding` gets each finding as it comes, and returns whether it is to stop the program if it is an error."""

    def __init__(self, on_finding: Callable[[Finding], bool]) -> None:
        super().__init__()
        self._on_finding = on_finding

    def read(self, diagnosis: Diagnosis, has_ended: bool) -> None:
        errors = [finding for finding in diagnosis.news() if self._on_finding(finding) and finding.severity == "error"]
        if errors and not diagnosis.program_handles_errors():
            self.stop_within(NOTICE_SECONDS)
