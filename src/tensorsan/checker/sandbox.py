"""Runs replays in forked children, under exact guards, so that the caller is neither changed nor ended."""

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

from tensorsan.checker.replays import UNFINISHED, Outcome, Plan, replay
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.log import Log
from tensorsan.options import Options
from tensorsan.watch import control, forks, muting, start

REPLAY_SECONDS = 120
IDLE_SECONDS = 5
MAX_LOOKS = 720

Result = TypeVar("Result")


def in_child(work: Callable[[], Result], seconds: float | None = None) -> Result | str:
    """What `work` returns, or words for how its process ended."""
    reader, writer = Pipe(duplex=False)
    child = forks.start_child(lambda: _send(work(), writer))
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
        status = forks.wait(child)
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


def _send(result: object, writer: Connection) -> None:
    buffer = io.BytesIO()
    torch.save(result, buffer)
    writer.send_bytes(buffer.getvalue())


class Sandbox:
    """Sets up the process that makes it, a child of the caller's. Each replay then runs in a fork of that child."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.log = Log()
        forks.silence(0, 1, 2)
        sys.stdout = sys.stderr = io.StringIO()
        faulthandler.disable()  # It may write a crash to its own copy of standard error.
        control.run_serially()
        control.set_stop_command([], "run")  # The caller's would print the finding, or restart pytest.
        start.start(self.log.path, Options(exact=True, unbudgeted=True, skips_layouts=True))

    def replay(self, plan: Plan) -> Outcome:
        offset = os.stat(self.log.path).st_size
        result = in_child(lambda: replay(self.sample, plan, muting.watched), REPLAY_SECONDS)
        outcome = Outcome(ended=result) if isinstance(result, str) else result
        outcome.findings = findings_since(self.log.path, offset)
        return outcome
