"""Runs replays on a GPU. CUDA cannot be forked, so they run in the caller's process, inside wide redzones."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

import torch

from tensorsan.checker import results
from tensorsan.checker.replays import Outcome, Plan, replay, same_random_numbers
from tensorsan.checker.sample import Sample
from tensorsan.diagnose.cuda.launches import CONTEXT_LOST
from tensorsan.diagnose.diagnosis import findings_since
from tensorsan.log import Log
from tensorsan.options import OnError, Options
from tensorsan.watch import control, muting, start
from tensorsan.watch.cuda import context, setup

REDZONE_BYTES = 1 << 20  # At least, on each side of a tensor.

_logs: list[Log] = []  # One is made at first use, and emptied for each check.


@contextlib.contextmanager
def replayer(sample: Sample) -> Iterator[Callable[[Plan], Outcome]]:
    """Afterwards the process is watched as it was before, or not at all."""
    _logs[:] = _logs or [Log()]
    os.truncate(_logs[0].path, 0)
    with start.Temporarily(_logs[0].path, Options(on_error=OnError.GO_ON, checking_gpu=True)):
        if setup.obstacle:
            raise ValueError(f"check() cannot test CUDA tensors here: {setup.obstacle}")
        if context.is_lost():
            raise ValueError(f"check() cannot test CUDA tensors: {CONTEXT_LOST}")
        with _restoring(sample):
            yield _Replayer(sample, _logs[0].path).replay


@contextlib.contextmanager
def _restoring(sample: Sample) -> Iterator[None]:
    """The function may change the tensors that it holds, as a module does its running statistics."""
    with muting.unwatched():
        saved = [(tensor.data, results.kept(tensor)) for tensor in filter(results.has_values, sample.held)]
    try:
        yield
    finally:
        with muting.unwatched(), torch.inference_mode():
            for tensor, values in () if context.is_lost() else saved:
                if not results.untouched(values, results.kept(tensor)).all():
                    tensor.copy_(values)


class _Replayer:
    def __init__(self, sample: Sample, log: str) -> None:
        self.sample, self.log = sample, log
        self.devices = list({tensor.device.index for tensor in sample.tensors if tensor.is_cuda})

    def replay(self, plan: Plan) -> Outcome:
        if context.is_lost():
            return Outcome(raised=CONTEXT_LOST)
        offset = os.stat(self.log).st_size
        control.describe_repeats_anew()
        try:
            with same_random_numbers(self.devices):
                outcome = replay(self.sample, plan, self._watched)
        except RuntimeError:
            if not context.is_lost():
                raise
        findings = findings_since(self.log, offset)
        if context.is_lost():
            outcome = Outcome(ended=f"stopped the GPU with an assert or a trap, so {CONTEXT_LOST}", is_last=True)
            for finding in findings:
                finding.notes += [CONTEXT_LOST] * (CONTEXT_LOST not in finding.notes)
        outcome.findings = findings
        return outcome

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        self._wait()  # The copies are ready on every stream.
        try:
            with muting.watched():
                yield
        finally:
            context.end_call()
            self._wait()

    def _wait(self) -> None:
        for device in self.devices:
            torch.cuda.synchronize(device)
