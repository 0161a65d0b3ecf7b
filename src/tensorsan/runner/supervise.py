"""Runs a program under watch, and follows its log until it ends."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorsan.checks.diagnose import Diagnosis
from tensorsan.errors import EXIT_FINDINGS
from tensorsan.events import Log
from tensorsan.finding import Finding, Report, Unchecked
from tensorsan.runner.command import program_environment
from tensorsan.runner.process import Program
from tensorsan.suppressions import Suppressions

POLL_SECONDS = 0.2
# A parent may wait for ever for a child that an error has stopped. This long, it may notice by itself.
GRACE_SECONDS = 10.0


@dataclass
class Outcome:
    report: Report
    status: int  # The exit code, or minus the signal.
    stopped: bool  # By an error.


def supervise(
    command: Sequence[str],
    modes: set[str],
    on_finding: Callable[[Finding], bool],
    suppressions: Suppressions | None = None,
) -> Outcome:
    """`on_finding` gets each finding as it comes, and returns whether it counts."""
    log = Log()
    modes = modes | (suppressions or Suppressions()).publish(log.path)
    program = Program(command, program_environment(log.path, modes))
    diagnosis = Diagnosis(log.path)
    size, status, deadline, was_ended = 0, None, None, False
    while status is None:
        status = program.wait(POLL_SECONDS)
        if size != (size := os.stat(log.path).st_size):
            errors = [finding for finding in diagnosis.news() if on_finding(finding) and finding.severity == "error"]
            if errors and "keep_going" not in modes and not diagnosis.program_handles_errors():
                deadline = deadline or time.monotonic() + GRACE_SECONDS
        if status is None and deadline and time.monotonic() > deadline:
            program.signal_all(signal.SIGKILL if was_ended else signal.SIGTERM)
            deadline, was_ended = time.monotonic() + GRACE_SECONDS, True

    report = diagnosis.report()
    stopped = was_ended or (status == EXIT_FINDINGS and any(f.severity == "error" for f in report.findings))
    if stopped:  # It had no chance to end its own workers.
        program.signal_all(signal.SIGTERM)
    if all(event["type"] == "suppressions" for event in diagnosis.events.values()):
        why = "no Python 3.10 or later started with tensorsan's environment; -I, -E, -S and `env -i` all drop it"
        report.unchecked.append(Unchecked("the whole program", why))
    return Outcome(report, status, stopped)
