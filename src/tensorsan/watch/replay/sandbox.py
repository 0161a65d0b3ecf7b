"""Runs a function in a confined copy of this process. See native/sandbox.h."""

from __future__ import annotations

import gc
import json
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorsan.events import Event
from tensorsan.watch import _core
from tensorsan.wire import parse_event

# Processor time in user mode, which the machine's load does not change.
HANG_SECONDS = 10.0
REACHES_OUTSIDE = "the call reaches outside the process, as to a file or with a signal, so it cannot be repeated"
RESULT_MARK = b"\0result\0"
# For each way in which the core ends a copy: the reason, and whether another try may go better.
OBSTACLES = {
    "unavailable": ("this system does not allow a sandbox (seccomp)", False),
    "stuck": ("the call waits for something, such as a thread, that a copy of the process lacks", True),
    "refused": (REACHES_OUTSIDE, False),
    "slow": ("a repeat of the call took too long", False),
    "killed": ("the copy of the process was killed, as happens when memory runs out", False),
    "interrupted": ("the program was interrupted during a repeat", True),
}

seconds_used = 0.0  # By all copies so far.
_output = -1


@dataclass
class Outcome:
    """`value` counts if there is no `failure`. A fault is a failure that comes with its event."""

    value: Any = None
    failure: str | None = None
    fault: Event | None = None
    told: Any = None


class Inconclusive(Exception):
    """The call could not be repeated faithfully. `why` is for `unchecked`."""

    def __init__(self, why: str, may_pass: bool = False) -> None:
        super().__init__(why, may_pass)
        self.why, self.may_pass = why, may_pass


class Child:
    """Starts at once. Either `outcome`, `value` or `discard` has to follow.

    Without `work`, the copy returns from here as well, with `is_inside` set, and runs on until it calls `finish`.
    """

    def __init__(self, work: Callable[[], Any] | None, keep: Sequence[range] = ()) -> None:
        try:
            self._pid, self._pipe = _core.sandbox_fork([(span.start, span.stop) for span in keep])
        except OSError as error:
            raise Inconclusive(f"the process could not be copied: {error.strerror}", may_pass=True) from None
        self.is_inside = self._pid == 0
        if self.is_inside:
            gc.disable()  # The program's finalizers must not run here.
            sys.stdout = sys.stderr = None  # Another thread may have been holding their locks.
            sys.dont_write_bytecode = True
            if work:
                self.finish(work)

    def finish(self, work: Callable[[], Any]) -> None:
        """Ends the copy, with the outcome of `work`."""
        _serve(work, self._pipe)

    def discard(self) -> None:
        if self._pid:
            self._collect(0)

    def _collect(self, max_seconds: float) -> tuple[bytearray, int, str | None]:
        global seconds_used
        pid, self._pid = self._pid, 0
        output, status, obstacle, seconds = _core.sandbox_collect(pid, self._pipe, max_seconds)
        seconds_used += seconds
        return output, status, obstacle

    def outcome(self, max_seconds: float = HANG_SECONDS) -> Outcome:
        """Waits for the child, unless it hangs."""
        output, status, obstacle = self._collect(max_seconds)
        events, mark, result = bytes(output).partition(RESULT_MARK)
        if obstacle:
            raise Inconclusive(*OBSTACLES[obstacle])
        if mark and status == 0:
            outcome: Outcome | Inconclusive = pickle.loads(result)
            if isinstance(outcome, Inconclusive):
                raise outcome
            return outcome
        last = {event["type"]: event for event in map(parse_event, events.splitlines()) if event}
        if last.get("fault", {}).get("by_sandbox"):
            raise Inconclusive(REACHES_OUTSIDE)
        ending = signal.Signals(-status).name if -status in signal.valid_signals() else f"exit code {status}"
        return Outcome(
            None,
            "it faulted" if "fault" in last else f"it ended with {ending}",
            last.get("fault"),
            last.get("told", {}).get("value"),
        )

    def value(self, max_seconds: float = HANG_SECONDS) -> Any:
        """For work that is tensorsan's own, and so is not expected to fail."""
        outcome = self.outcome(max_seconds)
        if outcome.failure:
            raise Inconclusive(f"the call could not be repeated: {outcome.failure}")
        return outcome.value


def tell(value: object) -> None:
    """From the child: something that the parent needs to know if the child then faults."""
    os.write(_output, json.dumps({"count": 1, "type": "told", "value": value}).encode() + b"\n")


def _serve(work: Callable[[], Any], output: int) -> None:
    global _output
    _output = output
    try:
        outcome: Outcome | Inconclusive
        try:
            outcome = Outcome(work())
        except Inconclusive as reason:
            outcome = reason
        except BaseException as error:
            outcome = Outcome(failure=f"it raised {type(error).__name__}: {error!s:.200}")
        with open(output, "wb") as pipe:
            pipe.write(RESULT_MARK + pickle.dumps(outcome))
    finally:
        os._exit(0)
