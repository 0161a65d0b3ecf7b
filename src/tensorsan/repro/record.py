"""Runs the user's program under watch until the wanted finding, and gets the tape of the process that had it."""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.finding import Finding, merge
from tensorsan.log import Log, read_log
from tensorsan.options import OnError, Options
from tensorsan.repro.aim import Aim
from tensorsan.repro.fault import Fault, first_of_any_kind
from tensorsan.repro.tape import Tape, load, tape_path
from tensorsan.runner.command import program_environment
from tensorsan.runner.process import Program

POLL_SECONDS = 0.1
# From a finding to its tape, and from asking the program to end to making it.
SAVE_SECONDS = 65.0
GRACE_SECONDS = 3.0


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    aim: Aim
    options: Options


@dataclass
class Recording:
    fault: Fault | None
    tape: Tape
    status: int  # The exit code, or minus the signal.
    was_watched: bool
    others: list[Finding]  # If there is no fault.


def record(request: Request, thorough: Collection[int] = ()) -> Recording:
    """Calls from the `thorough` line numbers have their values copied whatever the size."""
    log = Log()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    with tempfile.TemporaryDirectory(prefix="tensorsan-") as folder:
        request.aim.save(folder)
        on_error = OnError.GO_ON if request.aim.passes_over else OnError.STOP
        options = request.options.replace(on_error=on_error, record=json.dumps([folder, sorted(thorough)]))
        environment = program_environment(log.path, options)
        environment["TORCHDYNAMO_DISABLE"] = "1"  # The calls inside compiled code could not be recorded.
        try:
            fault, status = _follow(Program(request.command, environment), log.path, folder, request.aim)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        tape = (load(folder, fault.event.pid) or load(folder, "empty")) if fault else None
    others = [] if fault else merge(Diagnosis(log.path).by_offset(is_final=True).values())
    return Recording(fault, tape or Tape(sys.executable, list(sys.path)), status, bool(read_log(log.path)[0]), others)


def _follow(program: Program, log: str, folder: str, aim: Aim) -> tuple[Fault | None, int]:
    diagnosis, fault, status, size = Diagnosis(log), None, None, 0
    while fault is None and status is None:
        status = program.wait(POLL_SECONDS)
        if size != (size := os.stat(log).st_size) or status is not None:
            fault = first_of_any_kind(diagnosis, aim, is_final=status is not None)
    if fault is None:
        return None, status or 0

    # A process saves its tape if it has got as far as importing torch, and if the finding is one that it can see.
    saves = os.path.exists(tape_path(folder, "empty")) and not fault.finding.libraries
    deadline = time.monotonic() + (SAVE_SECONDS if saves else GRACE_SECONDS)
    while status is None and time.monotonic() < deadline and not os.path.exists(tape_path(folder, fault.event.pid)):
        status = program.wait(POLL_SECONDS)
    # The rest of the program may be waiting for a worker that has stopped.
    program.signal_all(signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while status is None:
        status = program.wait(POLL_SECONDS)
        if status is None and time.monotonic() > deadline:
            program.signal_all(signal.SIGKILL)
    return fault, status
