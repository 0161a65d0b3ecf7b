"""Runs attempts in forked children, under exact guards, so that the caller is neither changed nor ended."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

import torch

from tensorsan.checker.attempts import UNFINISHED, Attempt, Plan, perform
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.log import Log
from tensorsan.options import Options
from tensorsan.watch import control, start, testing

ATTEMPT_SECONDS = 120
IDLE_SECONDS = 5
MAX_LOOKS = 720

Result = TypeVar("Result")


def in_child(work: Callable[[], Result], seconds: float | None = None) -> Result | str:
    """What `work` returns, or words for how its process ended."""
    reader, writer = Pipe(duplex=False)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The child must not inherit output that is waiting.
            stream.flush()
    child = testing.fork()
    if child == 0:
        _serve(work, writer)
    writer.close()
    data, has_ended = b"", False
    try:
        if has_ended := reader.poll(None) if seconds is None else _wait(reader, child, seconds):
            with contextlib.suppress(EOFError):
                data = reader.recv_bytes()
    finally:
        reader.close()
        if not has_ended:
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if data:
        result: Result = torch.load(io.BytesIO(data), weights_only=False)
        return result
    if not has_ended:
        return UNFINISHED
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended the process with code {status}"


def _wait(reader: Connection, child: int, seconds: float) -> bool:
    """Gives up on a child that has stopped running, or has had `seconds` of processor time."""
    before = None
    for _ in range(MAX_LOOKS):
        if reader.poll(IDLE_SECONDS):
            return True
        used, is_waiting = _progress(child)
        if used > seconds or (is_waiting and used == before):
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


def _serve(work: Callable[[], object], writer: Connection) -> None:
    try:
        result, buffer = work(), io.BytesIO()
        torch.save(result, buffer)
        writer.send_bytes(buffer.getvalue())
    finally:
        os._exit(1)


class Laboratory:
    """Made in a child of the caller's, which it sets up once for all attempts."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.log = Log()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nowhere, descriptor)
        sys.stdout = sys.stderr = io.StringIO()
        faulthandler.disable()  # It may have a descriptor of its own.
        testing.use_one_thread()
        control.run_at_stop([])  # The caller's would print the finding, or restart pytest.
        start.start(self.log.path, Options(exact=True, unbudgeted=True, skips_layouts=True))

    def attempt(self, plan: Plan) -> Attempt:
        offset = os.stat(self.log.path).st_size
        outcome = in_child(lambda: perform(self.sample, plan, testing.watched), ATTEMPT_SECONDS)
        attempt = Attempt(ended=outcome) if isinstance(outcome, str) else outcome
        attempt.findings = findings_since(self.log.path, offset)
        return attempt
