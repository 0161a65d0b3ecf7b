"""Runs a program under watch, and follows its log until it ends or a condition stops it."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.errors import EXIT_FINDINGS
from tensorsan.events import Accepted
from tensorsan.finding import Report, Unchecked, describe_failure
from tensorsan.log import Log
from tensorsan.options import Options
from tensorsan.runner import family
from tensorsan.runner.command import program_environment
from tensorsan.runner.process import Detached, Program
from tensorsan.runner.stopping import StopCondition
from tensorsan.suppressions import Suppressions
from tensorsan.suppressions.scopes import ScopedDiagnosis

POLL_SECONDS = 0.2
# Helpers such as multiprocessing's resource tracker end just after the program.
STRAGGLER_SECONDS = 1.5


@dataclass
class Outcome:
    diagnosis: Diagnosis
    report: Report  # Not yet suppressed.
    status: int  # The exit code, or minus the signal.
    stopped: bool  # By an error, or by the condition.
    was_watched: bool


def supervise(
    command: Sequence[str],
    options: Options,
    stop: StopCondition,
    *,
    suppressions: Suppressions | None = None,
    variables: Mapping[str, str] | None = None,
    detached_in: str | None = None,
) -> Outcome:
    """The program runs in the place of this process, or else `detached_in` a folder."""
    log = Log()
    options = options.replace(suppressing=(suppressions or Suppressions()).publish(log.path))
    environment = {**program_environment(log.path, options), **(variables or {})}
    diagnosis, mark = ScopedDiagnosis(log.path), family.mark_of(environment)
    if detached_in is None:
        return _follow(Program(command, environment), diagnosis, stop, mark)
    with contextlib.closing(Detached(command, environment, detached_in)) as program:
        return _follow(program, diagnosis, stop, mark)


def _follow(program: Program | Detached, diagnosis: ScopedDiagnosis, stop: StopCondition, mark: bytes) -> Outcome:
    processes = family.Family(program.pid, diagnosis.path)
    gaps: dict[Unchecked, None] = {}

    @contextlib.contextmanager
    def contained(what: str) -> Iterator[None]:
        """The program dies with this process, so no mistake of tensorsan's may end it."""
        try:
            yield
        except Exception as error:
            gaps[Unchecked(what, describe_failure(error))] = None

    size, status, kill_at = 0, None, None
    while status is None:
        status = program.wait(POLL_SECONDS)
        with contained("findings while the program ran"):
            if size != (size := os.stat(diagnosis.path).st_size) or status is not None:
                stop.read(diagnosis, has_ended=status is not None)
        if status is None:
            with contained("whether every process was watched"):
                processes.inspect(diagnosis.started)
            if kill_at is None and stop.is_met():
                program.signal_all(signal.SIGTERM)
                kill_at = time.monotonic() + stop.grace_seconds
            elif kill_at is not None and time.monotonic() > kill_at:
                program.signal_all(signal.SIGKILL)

    findings = [*diagnosis.report().findings, *diagnosis.hidden.values()] if status == EXIT_FINDINGS else []
    ended_at_error = any(finding.severity == "error" for finding in findings)
    stopped = ended_at_error or stop.is_met()
    if stopped:  # It had no chance to end its own workers.
        program.signal_all(signal.SIGTERM)
    else:
        with contained("whether processes were left running"):
            gaps |= dict.fromkeys(_stragglers(mark))
    report = diagnosis.report()
    report.unchecked += [*processes.unwatched, *gaps]
    was_watched = not all(isinstance(event, Accepted) for event in diagnosis.events.values())
    if not was_watched:
        why = "no Python 3.10 or later started with tensorsan's environment; -I, -E, -S and `env -i` all drop it"
        report.unchecked.append(Unchecked("the whole program", why))
    return Outcome(diagnosis, report, status, stopped, was_watched)


def _stragglers(mark: bytes) -> list[Unchecked]:
    deadline = time.monotonic() + STRAGGLER_SECONDS
    while (running := family.left_behind(mark)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS / 10)
    return running
