"""Watching from inside a running process: `enable()` and `findings()`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Literal

from tensorsan import options
from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.errors import UsageError
from tensorsan.finding import Finding, Found, Report, merge
from tensorsan.log import Log
from tensorsan.report import text
from tensorsan.runner import last_words
from tensorsan.runner.command import program_environment
from tensorsan.suppressions import Suppressions
from tensorsan.wire import append_event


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
            return self.react(self.intact().news(os.getpid()))

    def intact(self) -> Diagnosis:
        """A program that closes all its descriptors, as a daemon does, takes the log with them, and gets a new one."""
        if self.prints and not self.diagnosis.can_read():
            from tensorsan.watch import start

            lost = self.diagnosis
            while (log := Log()).path == lost.path:  # To the core, that path still means the old one.
                continue
            for event in lost.events.values():
                append_event(log.path, event["type"], **event)
            self.diagnosis = Diagnosis(log.path)
            self.diagnosis.news()
            start.start(log.path)
            if modes := _modes_below_enable(lost.path):
                os.environ[options.ENVIRONMENT_VARIABLE] = options.encode(log.path, modes)
        return self.diagnosis

    def catch_up(self) -> None:
        """After a notebook's cell: prints its child processes' findings, and lets the next cell show its own."""
        from tensorsan.watch import start

        with self._lock:
            for finding in self._counting(self.intact().news()):
                self._print(finding)
            self._shown.clear()
            start.describe_repeats_anew()

    def _counting(self, findings: list[Finding]) -> list[Finding]:
        return self.suppressions.apply(Report(findings)).findings

    def _print(self, finding: Finding) -> None:
        if self.prints and (key := (finding.identity, finding.severity)) not in self._shown:
            self._shown.add(key)
            _say(text.render_finding(finding, text.wants_colour(sys.stderr)))

    def react(self, news: list[Finding]) -> Found | None:
        """Decides about the findings that are new or have happened again. What it returns is raised."""
        news = self._counting(news)
        errors = [finding for finding in news if finding.severity == "error" and self.on_error != "go on"]
        if errors and self.on_error == "stop":
            from tensorsan.watch import _core

            _core.stop()
        for finding in news:
            if finding.severity != "error":
                self._print(finding)
        return Found(errors, "\n" + "\n".join(map(text.render_finding, errors))) if errors else None


def _say(message: str) -> None:
    """A stream that is closed, or cannot spell the text, must not keep an error from being raised."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            print(message, file=sys.stderr)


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
            start.set_last_words(last_words.command())
        # Under `tensorsan run`, the process above does the printing.
        _session = Session(start.log_path(), prints=_log is not None or bool(_modes_below_enable(start.log_path())))
        if _session.prints:
            _session.on_error = "raise"
        handlers.register(_session.on_recorded)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("post_execute", _session.catch_up)
    return _session


def _modes_below_enable(log: str) -> set[str]:
    """Those that the environment gives to children, if `enable()` has set it for this log."""
    inherited, _, modes = options.decode(os.environ.get(options.ENVIRONMENT_VARIABLE, ""))
    return modes if inherited == log and options.ENABLED in modes else set()


def _reach_children(log: str, light: bool, exact: bool) -> None:
    """A forked child is watched as it is. One that starts a new Python learns of the log from its environment."""
    was_reached = _modes_below_enable(log)
    modes = {options.ENABLED, *["light"] * light, *["exact"] * exact}
    os.environ.update(program_environment(log, modes).items() - os.environ.items())
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    children = getattr(sys.modules.get("multiprocessing"), "active_children", list)
    if not was_reached and (getattr(server, "_forkserver_pid", None) or children()):
        from tensorsan.watch import _core

        gap = "some worker processes", "they, or their fork server, started before enable()"
        _core.unchecked(*gap)
        _say(f"tensorsan: unchecked: {': '.join(gap)}")


def enable(light: bool = False, exact: bool = False) -> None:
    """Starts watching this process, and the Pythons that it starts. An error then raises `Found` wherever that is safe.

    Tensors that exist already keep their unguarded memory. Calling it again changes the mode.
    """
    session = current()
    session.on_error = "raise"
    from tensorsan.watch import _core, start

    _core.note("enabled", "{}")
    start.configure(light, exact, "ask")
    start.watch_imports()
    if session.prints:
        _reach_children(session.intact().path, light, exact)


def findings() -> list[Finding]:
    """What has been found so far, in order of first occurrence."""
    is_watched = "tensorsan.watch.start" in sys.modules and sys.modules["tensorsan.watch.start"].is_watching()
    return merge(current().intact().report().findings) if is_watched else []
