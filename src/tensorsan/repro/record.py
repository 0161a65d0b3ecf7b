"""Runs the user's program under watch until the wanted finding, and gets the tape of the process that had it."""

from __future__ import annotations

import json
import signal
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.finding import Finding, merge
from tensorsan.options import OnError, Options
from tensorsan.repro.aim import Aim
from tensorsan.repro.fault import Fault, first_of_any_kind
from tensorsan.repro.tape import COMPILES, Tape, load, tape_path
from tensorsan.runner.stopping import StopCondition
from tensorsan.runner.supervise import supervise

SAVE_SECONDS = 65.0  # From a finding to its tape.


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    aim: Aim
    options: Options
    compiled: bool = False  # Compiled graphs are recorded, in place of torch's calls.


@dataclass
class Recording:
    fault: Fault | None
    tape: Tape
    status: int  # The exit code, or minus the signal.
    was_watched: bool
    others: list[Finding]  # If there is no fault.
    compiles: bool  # The program asked for `torch.compile`, and it was off.


def record(request: Request, thorough: Collection[int] = ()) -> Recording:
    """Calls from the `thorough` line numbers have their values copied whatever the size."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    with tempfile.TemporaryDirectory(prefix="tensorsan-") as folder:
        request.aim.save(folder)
        on_error = OnError.GO_ON if request.aim.passes_over else OnError.STOP
        settings = json.dumps([folder, sorted(thorough), request.compiled])
        options = request.options.replace(on_error=on_error, record=settings)
        variables = {} if request.compiled else {"TORCHDYNAMO_DISABLE": "1"}
        stop = _OnceSaved(request.aim, folder)
        try:
            outcome = supervise(request.command, options, stop, variables=variables)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        fault = stop.fault
        tape = (load(folder, fault.event.pid) or load(folder, "empty")) if fault else None
        compiles = tape_path(folder, COMPILES).exists()
    others = [] if fault else merge(outcome.diagnosis.by_offset(is_final=True).values())
    tape = tape or Tape(sys.executable, list(sys.path))
    return Recording(fault, tape, outcome.status, outcome.was_watched, others, compiles)


class _OnceSaved(StopCondition):
    """After the wanted finding and its tape, the rest of the program may be waiting for a worker that has stopped."""

    grace_seconds = 3.0

    def __init__(self, aim: Aim, folder: str) -> None:
        super().__init__()
        self._aim, self._folder = aim, folder
        self.fault: Fault | None = None

    def read(self, diagnosis: Diagnosis, has_ended: bool) -> None:
        self.fault = self.fault or first_of_any_kind(diagnosis, self._aim, is_final=has_ended)
        if self.fault and has_ended:
            self.stop_within(0)
        elif self.fault:
            # A process saves its tape if it has got as far as importing torch, and if it can see the finding.
            saves = self._has_tape("empty") and not self.fault.finding.libraries
            self.stop_within(SAVE_SECONDS if saves else self.grace_seconds)

    def is_met(self) -> bool:
        return super().is_met() or (self.fault is not None and self._has_tape(self.fault.event.pid))

    def _has_tape(self, name: object) -> bool:
        return tape_path(self._folder, name).exists()
