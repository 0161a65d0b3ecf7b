"""Runs replays in forked children, under exact guards, so that the caller is neither changed nor ended."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import importlib
import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.fx.experimental.symbolic_shapes  # Or backward imports it in each child, which takes ten times as long.

from tensorsan.checker.replays import UNFINISHED, Outcome, Plan, replay, same_random_numbers
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.finding import Unchecked
from tensorsan.log import Log
from tensorsan.options import Options
from tensorsan.watch import control, forks, muting, start

REPLAY_SECONDS = 120
VARIANT_SECONDS = 20
AFTER_A_HANG = 10  # The limit is then so many times the longest replay that has finished, and at least a second.
IDLE_SECONDS = 5
MAX_LOOKS = 720
PR_SET_PDEATHSIG = 1

Result = TypeVar("Result")


class Child:
    """A forked process that answers each request with `work`, until it is closed or dies."""

    def __init__(self, work: Callable[[Any], object]) -> None:
        self._pipe, other_end = Pipe()
        self._pid: int | None = forks.start_child(lambda: self._serve(work, other_end))
        other_end.close()

    def _serve(self, work: Callable[[Any], object], pipe: Connection) -> None:
        self._pipe.close()
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # A kernel that spins would outlive a Ctrl-C.
        while True:
            request, buffer = pipe.recv(), io.BytesIO()
            try:
                torch.save(work(request), buffer)
            except Exception:  # To end here would pass for a crash of the function's.
                torch.save(RuntimeError(traceback.format_exc()), buffer := io.BytesIO())
            pipe.send_bytes(buffer.getvalue())

    def ask(self, request: object, seconds: float | None = None) -> Any:
        """The answer, or words for how the process ended."""
        assert self._pid
        with contextlib.suppress(EOFError, ConnectionError):
            self._pipe.send(request)
            if seconds is not None and not _wait(self._pipe, self._pid, seconds):
                return UNFINISHED
            return torch.load(io.BytesIO(self._pipe.recv_bytes()), weights_only=False)
        status, self._pid = forks.wait(self._pid), None
        return (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended the process with code {status}"
        )

    def close(self) -> None:
        self._pipe.close()
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            forks.wait(self._pid)
            self._pid = None


def in_child(work: Callable[[], Result], seconds: float | None = None) -> Result | str:
    """What `work` returns, or words for how its process ended."""
    with contextlib.closing(Child(lambda _: work())) as child:
        result: Result | str = child.ask(None, seconds)
    return result


def _wait(reader: Connection, child: int, seconds: float) -> bool:
    """Gives up on a child that has stopped running, or has had `seconds` of processor time."""
    before, limit = None, _progress(child)[0] + seconds
    for _ in range(MAX_LOOKS):
        if reader.poll(min(IDLE_SECONDS, seconds / 2)):
            return True
        used, is_waiting = _progress(child)
        if used > limit or (is_waiting and used == before):
            return False
        before = used
    return False


def _progress(pid: int) -> tuple[float, bool]:
    """A process's time on the processor, and whether it sleeps with no compiler or other child to wait for."""

    def status(folder: Path) -> list[str]:
        return (folder / "stat").read_text().rpartition(")")[2].split()

    process, used = Path(f"/proc/{pid}"), 0.0
    with contextlib.suppress(OSError):
        used = sum(map(int, status(process)[11:13])) / os.sysconf("SC_CLK_TCK")
        threads = list((process / "task").iterdir())
        return used, all(status(thread)[0] == "S" and not (thread / "children").read_text() for thread in threads)
    return used, False


def _symptom(outcome: Outcome) -> str | None:
    """How a call has gone wrong, if a lack of alignment could be the cause."""
    if outcome.findings:
        return "wild-access" if any(finding.kind == "wild-access" for finding in outcome.findings) else None
    if outcome.raised:
        return re.sub(r"0x[0-9a-f]+|\d+", "", outcome.raised)  # Sizes and addresses vary.
    return None if outcome.ended == UNFINISHED else outcome.ended


class Sandbox:
    """Sets up the process that makes it, a child of the caller's. Each replay then runs in a fork of that child."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.log = Log()
        self._shared: Child | None = None
        self._longest, self._has_hung = 0.0, False
        self._is_exact = True
        self._refusals: set[str] = set()  # Those that have nothing to do with alignment.
        forks.silence(0, 1, 2)
        sys.stdout = sys.stderr = io.StringIO()
        faulthandler.disable()  # It may write a crash to its own copy of standard error.
        control.run_serially()
        control.set_stop_command([], "run")  # The caller's would print the finding, or restart pytest.
        self._watch(is_exact=True)

    def _watch(self, is_exact: bool) -> None:
        self.close()
        self._is_exact = is_exact
        start.start(self.log.path, Options(exact=is_exact, unbudgeted=True, skips_layouts=True))

    def replay(self, plan: Plan) -> Outcome:
        """An exact guard leaves a storage unaligned, though a function may count on torch's 64 bytes."""
        outcome = self._replay(plan)
        symptom, is_sample = _symptom(outcome), not (plan.variant or plan.chosen)
        if not self._is_exact or not symptom or (symptom in self._refusals and not is_sample):
            return outcome
        if not outcome.is_isolated:  # The next has a new process, so what earlier replays left must not be the cause.
            self.close()
            return self.replay(plan)
        self._watch(is_exact=False)
        aligned = self._replay(plan)
        if _symptom(aligned) == symptom:
            self._watch(is_exact=True)
            self._refusals |= {symptom} if outcome.raised else set()
            return outcome
        aligned.gaps.append(
            Unchecked("some reads within 64 bytes of a tensor's end", "the function needs aligned data")
        )
        return aligned

    def _replay(self, plan: Plan) -> Outcome:
        offset = os.stat(self.log.path).st_size
        seconds: float = VARIANT_SECONDS if plan.variant else REPLAY_SECONDS
        if self._has_hung:
            seconds = min(seconds, max(AFTER_A_HANG * self._longest, 1))
        is_isolated = not (plan.shares_process and self._shared)
        if plan.shares_process:
            self._shared = self._shared or Child(self._run)
            result = self._shared.ask(plan, seconds)
        else:
            result = in_child(lambda: self._run(plan), seconds)
        if isinstance(result, Exception):
            raise result
        outcome = Outcome(ended=result) if isinstance(result, str) else result
        outcome.findings, outcome.is_isolated = findings_since(self.log.path, offset), is_isolated
        self._longest = max(self._longest, outcome.seconds)
        self._has_hung |= outcome.ended == UNFINISHED
        for name in outcome.imported:  # A custom operator imports the compiler, which each child would do anew.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        if plan.shares_process and (outcome.ended or outcome.findings):
            self.close()
        return outcome

    def _run(self, plan: Plan) -> Outcome:
        with same_random_numbers():
            return replay(self.sample, plan, muting.watched)

    def close(self) -> None:
        if self._shared:
            self._shared.close()
        self._shared = None


@contextlib.contextmanager
def replayer(sample: Sample) -> Iterator[Callable[[Plan], Outcome]]:
    with contextlib.closing(Sandbox(sample)) as sandbox:
        yield sandbox.replay
