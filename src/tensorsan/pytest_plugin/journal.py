"""Keeps the results so far on disk, so that a pytest that was restarted after a fatal error runs only the rest."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import pytest

from tensorsan.console import say
from tensorsan.pytest_plugin.summary import Summary


class Journal:
    """Its lines are ["start", test, log], ["report", test, data], ["finish", test, null] and ["quit", null, null]."""

    def __init__(self, config: pytest.Config, folder: str, summary: Summary) -> None:
        self.config = config
        self.summary = summary
        self.path = os.path.join(folder, "journal")
        self.file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        config.add_cleanup(self.file.close)
        self.done: dict[str, list[dict[str, Any]]] = {}
        self.is_recording = False
        self.has_quit = False

    def _write(self, *entry: object) -> None:
        self.file.write(json.dumps(entry, default=str, skipkeys=True).encode() + b"\n")

    def _serialized(self, report: pytest.TestReport) -> Any:
        return self.config.hook.pytest_report_to_serializable(config=self.config, report=report)

    def _restored(self, data: dict[str, Any]) -> Any:
        data = json.loads(json.dumps(data))  # pytest takes it apart.
        data |= {name: tuple(data[name]) for name in ("location", "longrepr") if isinstance(data[name], list)}
        return self.config.hook.pytest_report_from_serializable(config=self.config, data=data)

    def note_quitting(self) -> None:
        """At the debugger's prompt. pytest then starts again only to report."""
        self._write("quit", None, None)

    def recover(self) -> None:
        """Reads the earlier results, and adds that of the test that died. If none did, ends the run."""
        running = None
        with open(self.path, "rb") as file:
            for step, test, details in map(json.loads, file):
                if step == "report":
                    self.done.setdefault(test, []).append(details)
                elif step == "start":
                    self.done[test], running = [], (test, details)
                elif step == "quit":
                    self.has_quit = True
                else:
                    running = None
        # A scratch summary: the real one hears of these reports when they are replayed.
        earlier = Summary(self.summary.output, self.summary.folder, self.summary.own_log)
        for data in (data for reports in self.done.values() for data in reports):
            earlier.note(self._restored(data))
        if running is None:
            earlier.finish()
            print(f"\n{earlier.text}tensorsan: pytest could not go on after an error outside any test", file=sys.stderr)
            raise SystemExit(pytest.ExitCode.TESTS_FAILED)

        test, log = running
        location = (test.partition("::")[0], None, test.partition("::")[2].replace("::", "."))
        crash = pytest.TestReport(test, location, {}, "failed", "the process could not go on", "call")
        earlier.explain_crash(crash, log)
        if any(data["when"] == "call" for data in self.done[test]) and crash.failed:
            crash.when = "teardown"
        ending = [pytest.TestReport(test, location, {}, "passed", None, "teardown")] * (crash.when != "teardown")
        for data in map(self._serialized, [crash, *ending]):
            self.done[test].append(data)
            self._write("report", test, data)
        self._write("finish", test, None)
        print(flush=True)
        if not self.has_quit:
            say(sys.stdout, f"an error in {test} ended the process; pytest starts again for the other tests")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # Fixtures are torn down with the next test in mind, so that one must really run.
        items.sort(key=lambda item: item.nodeid not in self.done)
        if self.has_quit:
            items[:] = [item for item in items if item.nodeid in self.done]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        self.is_recording = item.nodeid not in self.done
        if self.is_recording:
            self._write("start", item.nodeid, self.summary.own_log)
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for data in self.done[item.nodeid]:
            item.ihook.pytest_runtest_logreport(report=self._restored(data))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.is_recording:
            self._write("report", report.nodeid, self._serialized(report))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self.is_recording:
            self._write("finish", nodeid, None)
