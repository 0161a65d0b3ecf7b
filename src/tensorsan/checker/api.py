"""The entry point of `tensorsan.check`."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tensorsan.checker import gpu
from tensorsan.checker.experiments import Experiments
from tensorsan.checker.replays import Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.checker.sandbox import Sandbox, in_child
from tensorsan.finding import Finding, Found, Frame
from tensorsan.report import text
from tensorsan.watch import muting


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
    caller = _site(sys._getframe(1))
    outcome: list[Finding] | Exception | str
    if "cuda" in devices:
        with gpu.replayer(sample) as replay:
            outcome = _run_experiments(sample, lambda: replay, caller)
    else:
        outcome = in_child(lambda: _run_experiments(sample, lambda: Sandbox(sample).replay, caller))
    if isinstance(outcome, str):
        raise RuntimeError(f"tensorsan's own test process {outcome}")
    if isinstance(outcome, Exception):
        raise outcome
    if outcome:
        raise Found(outcome, "\n" + "\n".join(map(text.render_finding, outcome)))


def _site(frame: Any) -> Frame:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Frame(file, line, frame.f_code.co_name, source=linecache.getline(file, line).rstrip("\r\n") or None)


def _run_experiments(
    sample: Sample, set_up: Callable[[], Callable[[Plan], Outcome]], caller: Frame
) -> list[Finding] | Exception:
    try:
        replay = set_up()
        with muting.unwatched():  # Comparing results is not under test.
            outcome = Experiments(sample, replay, caller).run()
    except Exception:
        return RuntimeError(f"tensorsan could not finish the check:\n{traceback.format_exc()}")
    if isinstance(outcome, str):
        return ValueError(f"{sample.function_name} does not accept the sample that it was given: {outcome}")
    return outcome
