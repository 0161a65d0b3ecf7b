"""The entry points `tensorsan.check` and `tensorsan.check_against`."""

from __future__ import annotations

import contextlib
import linecache
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tensorsan.checker import gpu, sandbox
from tensorsan.checker.experiments import Experiments, Refused
from tensorsan.checker.replays import Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.console import printable
from tensorsan.finding import Found, Frame, Report
from tensorsan.report import text
from tensorsan.watch import muting


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Tests a native function on copies of its arguments in many layouts, sizes and dtypes, forward and backward.

    Raises `Found` if it overruns a tensor, leaves an output unwritten, or gives another result for the same values.
    It may refuse any of those with an exception, but not the sample itself: that raises `ValueError`.
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise TypeError(f"check() takes the function and then its arguments, not {type(fn).__name__}")
    _check("check", Sample(fn, args, kwargs), _site(sys._getframe(1)))


def check_against(reference: Callable[..., Any], fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """As `check`, and compares each result, gradient and written argument with `reference`'s.

    Both are called with the same arguments. Differences that rounding explains pass.
    """
    __tracebackhide__ = True
    if wrong := [type(each).__name__ for each in (reference, fn) if not callable(each)]:
        raise TypeError(f"check_against() takes the reference, the function and then their arguments, not {wrong[0]}")
    _check("check_against", Sample(fn, args, kwargs, reference), _site(sys._getframe(1)))


def _check(name: str, sample: Sample, caller: Frame) -> None:
    __tracebackhide__ = True
    if not sample.tensors:
        kinds = "that is not sparse, nested or quantized; wrap NumPy arrays with `torch.from_numpy`"
        raise ValueError(f"{name}() needs at least one tensor among the function's arguments {kinds}")
    if unknown := {tensor.device.type for tensor in sample.tensors} - {"cpu", "cuda"}:
        raise ValueError(f"{name}() cannot test tensors on {unknown.pop()}")
    report: Report | Exception | str
    if sample.is_on_gpu:
        with gpu.replayer(sample) as replay:
            report = _run_experiments(sample, contextlib.nullcontext(replay), caller)
    else:
        report = sandbox.in_child(lambda: _run_experiments(sample, sandbox.replayer(sample), caller))
    if isinstance(report, str):
        raise RuntimeError(f"tensorsan's own test process {report}")
    if isinstance(report, Exception):
        raise report
    gaps = "".join(f"unchecked: {printable(str(gap))}\n" for gap in report.unchecked)
    if report.findings:
        raise Found(report.findings, "\n" + "\n".join(map(text.render_finding, report.findings)) + gaps)
    if gaps:  # A warning would fail the tests of those who turn warnings into errors.
        print(
            f"tensorsan: {printable(sample.function_name)} passes {name}(), with gaps\n{gaps}", end="", file=sys.stderr
        )


def _site(frame: Any) -> Frame:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Frame(file, line, frame.f_code.co_name, source=linecache.getline(file, line).rstrip("\r\n") or None)


def _run_experiments(
    sample: Sample, replayer: contextlib.AbstractContextManager[Callable[[Plan], Outcome]], caller: Frame
) -> Report | Exception:
    try:
        with replayer as replay, muting.unwatched():  # Comparing results is not under test.
            return Experiments(sample, replay, caller).run()
    except Refused as refusal:
        return ValueError(str(refusal))
    except Exception:
        return RuntimeError(f"tensorsan could not finish the check:\n{traceback.format_exc()}")
