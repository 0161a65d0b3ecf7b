"""Runs a function in a confined copy of this process. See native/sandbox.h."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorsan.events import Event, parse_event
from tensorsan.watch import _core

WAIT_FOR_ANY_CHILD = 0x40000000  # __WALL
REACHES_OUTSIDE = "the call reaches outside the process, as to a file or with a signal, so it cannot be repeated"
RESULT_MARK = b"\0result\0"

_output = -1


@dataclass
class Outcome:
    """`value` counts if there is no `failure`. A fault is a failure that comes with its event."""

    value: Any = None
    failure: str | None = None
    fault: Event | None = None
    told: Any = None


class Inconclusive(Exception):
    """The call could not be repeated faithfully. The text says why, for `unchecked`."""


class Child:
    def __init__(self, work: Callable[[], Any], keep: Sequence[range] = ()) -> None:
        try:
            self._pipe, write_end = os.pipe()
        except OSError as error:
            raise Inconclusive(f"the process could not be copied: {error.strerror}") from None
        try:
            self._pid = _core.sandbox_fork(write_end, [(span.start, span.stop) for span in keep])
            if self._pid == 0:
                _serve(work, write_end)
        except OSError as error:
            os.close(self._pipe)
            raise Inconclusive(f"the process could not be copied: {error.strerror}") from None
        finally:
            os.close(write_end)

    def outcome(self, deadline: float | None = None) -> Outcome:
        """Waits for the child, and ends it at the deadline. Inside a sandbox, the outermost deadline covers all."""
        data, finished = bytearray(), False
        try:
            finished = self._read(data, deadline)
        finally:
            os.close(self._pipe)
            if not finished:
                os.kill(self._pid, signal.SIGKILL)
            status = 0
            with contextlib.suppress(ChildProcessError):
                status = os.waitstatus_to_exitcode(os.waitpid(self._pid, WAIT_FOR_ANY_CHILD)[1])
        events, mark, result = bytes(data).partition(RESULT_MARK)
        if not finished:
            raise Inconclusive("a repeat of the call took too long")
        if status == _core.SANDBOX_STUCK:
            raise Inconclusive("the call waits for something, such as a thread, that a copy of the process lacks")
        if status == _core.SANDBOX_UNAVAILABLE:
            raise Inconclusive("this system does not allow a sandbox (seccomp)")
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

    def value(self, deadline: float) -> Any:
        """For work that is tensorsan's own, and so is not expected to fail."""
        outcome = self.outcome(deadline)
        if outcome.failure:
            raise Inconclusive(f"the call could not be repeated: {outcome.failure}")
        return outcome.value

    def _read(self, data: bytearray, deadline: float | None) -> bool:
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        while poll.poll(None if deadline is None else max(deadline - time.monotonic(), 0) * 1000):
            if not (chunk := os.read(self._pipe, 1 << 20)):
                return True
            data += chunk
        return False


def tell(value: object) -> None:
    """From the child: something that the parent needs to know if the child then faults."""
    os.write(_output, json.dumps({"count": 1, "type": "told", "value": value}).encode() + b"\n")


def _serve(work: Callable[[], Any], output: int) -> None:
    global _output
    _output = output
    try:
        gc.disable()  # The program's finalizers must not run here.
        sys.stdout = sys.stderr = None  # Another thread may have been holding their locks.
        outcome: Outcome | Inconclusive
        try:
            outcome = Outcome(work())
        except Inconclusive as reason:
            outcome = reason
        except BaseException as error:
            outcome = Outcome(failure=f"it raised {type(error).__name__}: {error!s:.200}")
        if _core.sandbox_refused():
            outcome = Inconclusive(REACHES_OUTSIDE)
        with open(output, "wb") as pipe:
            pipe.write(RESULT_MARK + pickle.dumps(outcome))
    finally:
        os._exit(0)
