"""Runs attempts on a GPU. CUDA cannot be forked, so they run in the caller's process, inside wide red zones."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

import torch

from tensorsan.checker.attempts import Attempt, Plan, perform
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.cuda.launches import CONTEXT_LOST
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.log import Log
from tensorsan.options import OnError, Options
from tensorsan.watch import control, start, testing
from tensorsan.watch.cuda import setup
from tensorsan.watch.cuda import testing as cuda

_logs: list[Log] = []  # One is made at first use, and emptied for each check.


@contextlib.contextmanager
def laboratory(sample: Sample) -> Iterator[Callable[[Plan], Attempt]]:
    """Afterwards the process is watched as it was before, or not at all."""
    _logs[:] = _logs or [Log()]
    os.truncate(_logs[0].path, 0)
    with start.Temporarily(_logs[0].path, Options(on_error=OnError.GO_ON, checking_gpu=True)):
        if setup.obstacle:
            raise ValueError(f"check() cannot test CUDA tensors here: {setup.obstacle}")
        if cuda.context_is_lost():
            raise ValueError(f"check() cannot test CUDA tensors: {CONTEXT_LOST}")
        yield _Attempts(sample, _logs[0].path).attempt


class _Attempts:
    def __init__(self, sample: Sample, log: str) -> None:
        self.sample, self.log = sample, log
        self.devices = list({tensor.device.index for tensor in sample.tensors if tensor.is_cuda})

    def attempt(self, plan: Plan) -> Attempt:
        if cuda.context_is_lost():
            return Attempt(raised=CONTEXT_LOST)
        offset = os.stat(self.log).st_size
        control.describe_repeats_anew()
        try:
            with torch.random.fork_rng(self.devices):
                attempt = perform(self.sample, plan, self._watched)
        except RuntimeError:
            if not cuda.context_is_lost():
                raise
        findings = findings_since(self.log, offset)
        if cuda.context_is_lost():
            attempt = Attempt(ended=f"stopped the GPU with an assert or a trap, so {CONTEXT_LOST}")
            for finding in findings:
                finding.notes += [CONTEXT_LOST] * (CONTEXT_LOST not in finding.notes)
        attempt.findings = findings
        return attempt

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        self._wait()  # The copies are ready on every stream.
        try:
            with testing.watched():
                yield
        finally:
            cuda.end_call()
            self._wait()

    def _wait(self) -> None:
        for device in self.devices:
            torch.cuda.synchronize(device)
