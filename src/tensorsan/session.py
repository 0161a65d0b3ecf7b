"""Watching from inside a running process: `enable()` and `findings()`."""

from __future__ import annotations

import os
import sys
import threading
from typing import Literal

from tensorsan.checks.diagnose import Diagnosis
from tensorsan.errors import UsageError
from tensorsan.events import Log
from tensorsan.finding import Finding, Found
from tensorsan.report import text
from tensorsan.runner import last_words
from tensorsan.suppressions import Suppressions


class Session:
    """Reacts to what this process records: prints warnings, and has errors raised."""

    def __init__(self, path: str, prints: bool) -> None:
        self.diagnosis = Diagnosis(path)
        self.prints = prints
        self.suppressions = Suppressions.published(path)
        self.on_error: Literal["stop", "raise", "go on"] = "stop"  # For an error that is not suppressed.
        self._shown: set[tuple[object, ...]] = set()
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]

    def on_recorded(self) -> Found | None:
        with self._lock:
            return self.react(self.diagnosis.news(os.getpid()))

    def catch_up(self) -> None:
        """After a notebook's cell: prints its child processes' findings, and lets the next cell show its own."""
        from tensorsan.watch import start

        with self._lock:
            for finding in self.diagnosis.news():
                self._print(finding)
            self._shown.clear()
            start.describe_repeats_anew()

    def _print(self, finding: Finding) -> None:
        if self.prints and finding.identity not in self._shown:
            self._shown.add(finding.identity)
            print(text.render_finding(finding, text.wants_colour(sys.stderr)), file=sys.stderr)

    def react(self, news: list[Finding]) -> Found | None:
        """Decides about the findings that are new or have happened again. What it returns is raised."""
        news = [finding for finding in news if not self.suppressions.matches(finding)]
        errors = [finding for finding in news if finding.severity == "error" and self.on_error != "go on"]
        if errors and self.on_error == "stop":
            from tensorsan.watch import _core

            _core.stop()
        for finding in news:
            if finding.severity != "error":
                self._print(finding)
        return Found(errors, "\n" + "\n".join(map(text.render_finding, errors))) if errors else None


_session: Session | None = None
_log: Log | None = None


def current() -> Session:
    """This process's session. Making it does not yet watch torch or NumPy."""
    global _session, _log
    if _session is None:
        try:
            from tensorsan.watch import handlers, start
        except ImportError as error:
            raise UsageError(f"watching needs the native core, for Linux on x86-64 or aarch64: {error}") from None
        if not start.is_watching():
            _log = Log()
            start.start(_log.path)
            start.set_last_words(last_words.command(_log.path))
        # Under `tensorsan run`, the process above does the printing.
        _session = Session(start.log_path(), prints=_log is not None)
        handlers.register(_session.on_recorded)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("post_execute", _session.catch_up)
    return _session


def enable(light: bool = False, exact: bool = False) -> None:
    """Starts watching this process. An error then raises `Found` wherever the process can go on.

    Tensors that exist already keep their unguarded memory. Calling it again changes the mode.
    """
    current().on_error = "raise"
    from tensorsan.watch import _core, start

    _core.note("enabled", "{}")
    start.configure(light, exact, "ask")
    start.watch_imports()


def findings() -> list[Finding]:
    """What has been found so far, in order of first occurrence."""
    is_watched = "tensorsan.watch.start" in sys.modules and sys.modules["tensorsan.watch.start"].is_watching()
    return current().diagnosis.report().findings if is_watched else []
