"""Runs a program under watch, and follows its log until it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.errors import EXIT_FINDINGS
from tensorsan.events import Accepted
from tensorsan.finding import Finding, Report, Unchecked, describe_failure
from tensorsan.log import Log
from tensorsan.options import OnError, Options
from tensorsan.runner import family
from tensorsan.runner.command import program_environment
from tensorsan.runner.process import Program
from tensorsan.suppressions import Suppressions

POLL_SECONDS = 0.2
# A parent may wait for ever for a child that an error has stopped. This long, it may notice by itself.
GRACE_SECONDS = 10.0
# Helpers such as multiprocessing's resource tracker end just after the program.
STRAGGLER_SECONDS = 1.5


@dataclass
class Outcome:
    report: Report
    status: int  # The exit code, or minus the signal.
    stopped: bool  # By an error.


def supervise(
    command: Sequence[str],
    options: Options,
    on_finding: Callable[[Finding], bool],
    suppressions: Suppressions | None = None,
) -> Outcome:
    """`on_finding` gets each finding as it comes, and returns whether it counts. The report is not yet suppressed."""
    log = Log()
    options = options.replace(suppressing=(suppressions or Suppressions()).publish(log.path))
    diagnosis = Diagnosis(log.path)
    program = Program(command, program_environment(log.path, options))
    processes = family.Family(program.pid, log.path)
    gaps: dict[Unchecked, None] = {}

    @contextlib.contextmanager
    def guarded(what: str) -> Iterator[None]:
        """The program dies with this process, so no mistake of tensorsan's may end it."""
        try:
            yield
        except Exception as error:
            gaps[Unchecked(what, describe_failure(error))] = None

    size, status, deadline, was_ended = 0, None, None, False
    while status is None:
        status = program.wait(POLL_SECONDS)
        with guarded("findings while the program ran"):
            if size != (size := os.stat(log.path).st_size):
                errors = [
                    finding for finding in diagnosis.news() if on_finding(finding) and finding.severity == "error"
                ]
                if errors and options.on_error == OnError.STOP and not diagnosis.program_handles_errors():
                    deadline = deadline or time.monotonic() + GRACE_SECONDS
        if status is None:
            with guarded("whether every process was watched"):
                processes.inspect(diagnosis.started)
        if status is None and deadline and time.monotonic() > deadline:
            program.signal_all(signal.SIGKILL if was_ended else signal.SIGTERM)
            deadline, was_ended = time.monotonic() + GRACE_SECONDS, True

    stopped = was_ended or (status == EXIT_FINDINGS and any(f.severity == "error" for f in diagnosis.report().findings))
    if stopped:  # It had no chance to end its own workers.
        program.signal_all(signal.SIGTERM)
    else:
        with guarded("whether processes were left running"):
            gaps |= dict.fromkeys(_stragglers(program))
    report = diagnosis.report()
    report.unchecked += [*processes.unwatched, *gaps]
    if all(isinstance(event, Accepted) for event in diagnosis.events.values()):
        why = "no Python 3.10 or later started with tensorsan's environment; -I, -E, -S and `env -i` all drop it"
        report.unchecked.append(Unchecked("the whole program", why))
    return Outcome(report, status, stopped)


def _stragglers(program: Program) -> list[Unchecked]:
    deadline = time.monotonic() + STRAGGLER_SECONDS
    while (running := family.left_behind(program.mark)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS / 10)
    return running
