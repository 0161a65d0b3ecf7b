"""The entry point of `tensorsan.check`."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tensorsan.checker import gpu
from tensorsan.checker.attempts import Attempt, Plan
from tensorsan.checker.examination import Examination
from tensorsan.checker.isolation import Laboratory, in_child
from tensorsan.checker.sample import Sample
from tensorsan.finding import Finding, Found, Frame
from tensorsan.report import text
from tensorsan.watch import testing


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Tests a native function on copies of its arguments in many layouts, forward and backward.

    Raises `Found` if it overruns a tensor, leaves an output unwritten, or gives another result for the same values.
    It may refuse a layout with an exception, but not the sample itself: that raises `ValueError`.
    """
    if not callable(fn):
        raise TypeError(f"check() takes the function and then its arguments, not {type(fn).__name__}")
    sample = Sample(fn, args, kwargs)
    if not sample.tensors:
        raise ValueError("check() needs at least one tensor among the function's arguments")
    devices = {tensor.device.type for tensor in sample.tensors}
    if unknown := devices - {"cpu", "cuda"}:
        raise ValueError(f"check() cannot test tensors on {unknown.pop()}")
    caller = _place(sys._getframe(1))
    outcome: list[Finding] | Exception | str
    if "cuda" in devices:
        with gpu.laboratory(sample) as attempt:
            outcome = _examine(sample, lambda: attempt, caller)
    else:
        outcome = in_child(lambda: _examine(sample, lambda: Laboratory(sample).attempt, caller))
    if isinstance(outcome, str):
        raise RuntimeError(f"tensorsan's own test process {outcome}")
    if isinstance(outcome, Exception):
        raise outcome
    if outcome:
        raise Found(outcome, "\n" + "\n".join(map(text.render_finding, outcome)))


def _place(frame: Any) -> Frame:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Frame(file, line, frame.f_code.co_name, source=linecache.getline(file, line).rstrip("\r\n") or None)


def _examine(
    sample: Sample, set_up: Callable[[], Callable[[Plan], Attempt]], caller: Frame
) -> list[Finding] | Exception:
    try:
        attempt = set_up()
        with testing.unwatched():  # Comparing results is not under test.
            outcome = Examination(sample, attempt, caller).run()
    except Exception:
        return RuntimeError(f"tensorsan could not finish the check:\n{traceback.format_exc()}")
    if isinstance(outcome, str):
        return ValueError(f"{sample.function_name} does not accept the sample that it was given: {outcome}")
    return outcome
