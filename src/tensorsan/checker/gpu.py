"""Runs attempts on a GPU. CUDA cannot be forked, so they run in the caller's process, inside wide red zones."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorsan.checker.attempts import Attempt, Plan, perform
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.cuda.launches import CONTEXT_LOST
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.log import Log
from tensorsan.watch import _core, start
from tensorsan.watch.cuda import setup

WORD_BYTES = 4

_logs: list[Log] = []  # One is made at first use, and emptied for each check.


@contextlib.contextmanager
def laboratory(sample: Sample) -> Iterator[Callable[[Plan], Attempt]]:
    """Afterwards the process is watched as it was before, or not at all."""
    _logs[:] = _logs or [Log()]
    os.truncate(_logs[0].path, 0)
    before = start.begin_visit(_logs[0].path)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(start.end_visit, before)
        if setup.obstacle:
            raise ValueError(f"check() cannot test CUDA tensors here: {setup.obstacle}")
        from tensorsan.watch.cuda import _backend

        if _backend.context_is_lost():
            raise ValueError(f"check() cannot test CUDA tensors: {CONTEXT_LOST}")
        _backend.set_checking(True)
        cleanup.callback(_backend.set_checking, False)
        _core.mute(1)  # Comparing results is not under test.
        cleanup.callback(_core.mute, -1)
        yield _Attempts(sample, _logs[0].path, _backend).attempt


class _Attempts:
    def __init__(self, sample: Sample, log: str, backend: Any) -> None:
        self.sample, self.log, self.backend = sample, log, backend
        self.devices = list({tensor.device.index for tensor in sample.tensors if tensor.is_cuda})

    def attempt(self, plan: Plan) -> Attempt:
        if self.backend.context_is_lost():
            return Attempt(raised=CONTEXT_LOST)
        offset = os.stat(self.log).st_size
        _core.forget()
        try:
            with torch.random.fork_rng(self.devices):
                attempt = perform(self.sample, plan, self._watched, self._count_unwritten)
        except RuntimeError:
            if not self.backend.context_is_lost():
                raise
        findings = findings_since(self.log, offset)
        if self.backend.context_is_lost():
            attempt = Attempt(ended=f"stopped the GPU with an assert or a trap, so {CONTEXT_LOST}")
            for finding in findings:
                finding.notes += [CONTEXT_LOST] * (CONTEXT_LOST not in finding.notes)
        attempt.findings = findings
        return attempt

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        self._wait()  # The copies are ready on every stream.
        _core.mute(-1)
        try:
            yield
        finally:
            _core.mute(1)
            self.backend.settle()
            self.backend.clear_last_error()  # torch would raise it in the next attempt, or in the caller.
            self._wait()

    def _wait(self) -> None:
        for device in self.devices:
            torch.cuda.synchronize(device)

    def _count_unwritten(self, tensor: Any) -> int:
        if not tensor.is_cuda:
            return _core.count_unwritten(tensor)
        data = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1).view(torch.uint8)
        words = data[: len(data) // WORD_BYTES * WORD_BYTES].view(torch.int32)
        return int((words == self.backend.UNWRITTEN - 2**32).sum()) * WORD_BYTES // int(tensor.element_size())
