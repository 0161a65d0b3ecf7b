"""In pytest's main process: gathers every process's findings, explains crashes, and writes the report."""

from __future__ import annotations

import dataclasses
import glob
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import pytest

from tensorsan.console import say
from tensorsan.errors import UsageError
from tensorsan.finding import Finding, Report, merge
from tensorsan.pytest_plugin.record import Record
from tensorsan.report.output import Output
from tensorsan.report.text import render_finding
from tensorsan.suppressions.scopes import ScopedDiagnosis

FOLDER_VARIABLE = "TENSORSAN_PYTEST_FOLDER"


class Summary:
    def __init__(self, output: Output, folder: str, own_log: str) -> None:
        self.output = output
        self.folder = folder
        self.own_log = own_log
        self.findings: list[Finding] = []
        self.shown: set[tuple[object, ...]] = set()
        self.taken: dict[str, Counter[tuple[object, ...]]] = defaultdict(Counter)  # By log.
        self.expects: dict[str, list[str]] = {}  # By test.
        self.text = ""

    def _take(self, log: str, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.taken[log][finding.variant] += finding.count

    def _untaken(self, log: str) -> Report:
        """What no test's report has accounted for."""
        report, taken = ScopedDiagnosis(log).report(), self.taken[log]
        rest = (dataclasses.replace(f, count=f.count - taken[f.variant]) for f in report.findings)
        return Report([finding for finding in rest if finding.count > 0], report.unchecked, report.suppressed)

    def note(self, report: pytest.TestReport) -> None:
        if record := Record.of(report):
            self._take(record.log, record.outside + record.caused + record.expected)
            self.findings += record.outside + record.caused
            self.shown |= {f.identity for f in record.caused if self.output.fails(f) and self.output.keeps(f)}
            self.expects[report.nodeid] = record.expects

    def explain_crash(self, report: pytest.TestReport, log: str) -> None:
        """Turns the report of a test that died into one of its findings, if its log has an error."""
        findings = self._untaken(log).findings
        if not any(finding.severity == "error" for finding in findings):
            return
        record = Record(log, self.expects.get(report.nodeid, []))
        record.add(findings)
        record.attach(report)
        report.when = "call"
        # Even a suppressed error fails a test that could not finish.
        serious = filter(self.output.fails, record.caused)
        if failing := [f for f in serious if f.severity == "error" or self.output.keeps(f)]:
            texts = "\n".join(map(render_finding, merge(failing)))
            report.longrepr = f"{texts}\nThe process could not go on, so this test's fixtures were not torn down."
        else:
            report.outcome, report.longrepr = "passed", None

    def finish(self) -> bool:
        """Writes the report files and `text`. Returns whether anything that fails the run was found."""
        unchecked, suppressed = [], 0
        logs = dict.fromkeys([self.own_log, *sorted(glob.glob(os.path.join(glob.escape(self.folder), "*.log")))])
        for log in logs:
            rest = self._untaken(log)
            self.findings += rest.findings
            unchecked += rest.unchecked
            suppressed += rest.suppressed
        stream = io.StringIO()
        self.output.say_what_was_watched(logs, stream)
        try:
            report = self.output.suppressions.apply(Report(self.findings, unchecked, suppressed))
            failed = bool(self.output.finish(report, stream, self.shown))
        except UsageError as error:
            say(stream, str(error))
            failed = True
        self.text = stream.getvalue()
        return failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if session.config.pluginmanager.has_plugin("dsession"):
            os.environ[FOLDER_VARIABLE] = self.folder
            session.config.add_cleanup(lambda: os.environ.__delitem__(FOLDER_VARIABLE))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.note(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        log = os.path.join(self.folder, f"{report.node.gateway.id}.log")
        self.explain_crash(report, log if os.path.exists(log) else self.own_log)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.finish() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("tensorsan")
        terminalreporter.write(self.text)
