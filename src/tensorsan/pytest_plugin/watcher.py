"""In a process that runs tests: gives each finding to the test that was running, and fails it."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from tensorsan.finding import Finding, Found, merge
from tensorsan.kinds import KINDS
from tensorsan.options import PYTEST_MARKER, OnError, Options
from tensorsan.pytest_plugin.record import Record
from tensorsan.report.output import Output
from tensorsan.report.text import render_finding
from tensorsan.runner.command import program_environment
from tensorsan.session import regions
from tensorsan.spelling import unknown
from tensorsan.suppressions.scopes import ScopedDiagnosis
from tensorsan.watch import control, start

_LAST_EXCEPTION = ("last_type", "last_value", "last_traceback", "last_exc")


class Watcher:
    def __init__(self, log: str, output: Output, options: Options, has_own_log: bool) -> None:
        self.output = output
        self.options = options  # As the user chose them, and as the tests' child processes get them.
        self._on_error = OnError.GO_ON if options.on_error == OnError.GO_ON else OnError.RAISE
        self.has_own_log = has_own_log
        self.diagnosis = ScopedDiagnosis(log)
        self.only_pid: int | None = None
        self.outside: list[Finding] = []
        self.missing: set[str] = set()  # The kinds that the running test has yet to cause.
        self.body_has_ended = False
        self.diagnosis.news()  # Below `run`, the log may hold findings from before pytest, which fail no test.

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if not self.has_own_log:  # Workers then share one log.
            self.only_pid = os.getpid() if hasattr(config, "workerinput") else None
        if not config.pluginmanager.has_plugin("dsession"):  # pytest-xdist's workers start their own watching.
            # A pool would wait for ever for a worker that an error has stopped.
            options = self.options.replace(on_error=self._on_error)
            patch = pytest.MonkeyPatch()
            config.add_cleanup(patch.undo)
            for name, value in program_environment(self.diagnosis.path, options).items() - os.environ.items():
                patch.setenv(name, value)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Iterator[None]:
        self.outside += self.diagnosis.news(self.only_pid)
        start.restart_steps()
        control.forget_nans()
        self.missing = set(_expected_kinds(item))
        yield from self._phase(raises=not self.missing)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        with regions.contained():
            yield from self._phase(raises=True)
        self.body_has_ended = True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self) -> Iterator[None]:
        yield from self._phase(raises=False)  # An exception would cut the clean-up short.
        # Some faults show when a tensor dies. pytest would keep a failed test's variables until the next one runs.
        if [vars(sys).pop(name) for name in _LAST_EXCEPTION if hasattr(sys, name)]:
            gc.collect()

    def _phase(self, raises: bool) -> Iterator[None]:
        start.set_on_error(OnError.RAISE if raises and self._on_error == OnError.RAISE else OnError.SKIP)
        yield
        start.set_on_error(OnError.SKIP)

    # Outermost, so that neither xfail nor a skip can hide a finding.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when != "setup":  # The test may yet use what its fixtures have made.
            start.settle(is_failing=report.failed)
        if report.failed and call.excinfo:
            start.note_uncaught(call.excinfo.value)
        record = Record(self.diagnosis.path, _expected_kinds(item), outside=self.outside)
        record.add(self.diagnosis.news(self.only_pid))
        record.attach(report)
        self.outside = []
        self.missing -= {finding.kind for finding in record.expected}
        # A subtest's report comes while the body is still running.
        body_has_ended, self.body_has_ended = self.body_has_ended, False

        was_stopped = call.excinfo is not None and isinstance(call.excinfo.value, Found)
        failing = merge(f for f in record.caused if self.output.fails(f) and self.output.keeps(f))
        if failing or record.expected or record.outside:
            control.describe_repeats_anew()
        if failing:
            _fail(report, "\n".join(map(render_finding, failing)), keep_failure=not was_stopped)
            return
        if was_stopped and record.expected:
            report.outcome, report.longrepr = "passed", None
        if body_has_ended and self.missing and not report.skipped:
            _fail(report, _why_missing(sorted(self.missing)), keep_failure=True)

    def pytest_sessionfinish(self) -> None:
        control.check_live_blocks()


def _why_missing(kinds: list[str]) -> str:
    if wrong := [kind for kind in kinds if kind not in KINDS]:
        return str(unknown(PYTEST_MARKER, "kind", wrong[0], list(KINDS)))
    return f"{PYTEST_MARKER}: no {' and '.join(kinds)} was found"


def _expected_kinds(item: pytest.Item) -> list[str]:
    """A marker with no kind stands for one that no finding has, so that the test fails and says so."""
    return [str(kind) for marker in item.iter_markers(PYTEST_MARKER) for kind in marker.args or [""]]


def _fail(report: pytest.TestReport, text: str, keep_failure: bool) -> None:
    """The finding comes first. What else went wrong in the test is most likely its victim."""
    failure = pytest.CallInfo.from_call(lambda: pytest.fail(text, pytrace=False), "call").excinfo
    assert failure is not None
    description = failure.getrepr(style="value", chain=False)
    if keep_failure and report.failed:
        description.addsection("the test also failed by itself", report.longreprtext)
    report.outcome, report.longrepr = "failed", description
    vars(report).pop("wasxfail", None)
