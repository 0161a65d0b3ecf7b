"""What a watched process does about its own findings: it stops, raises, prints or goes on."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable

from tensorsan import options
from tensorsan.console import printable
from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.events import Debugged, Tallies
from tensorsan.finding import Finding, Found, Report
from tensorsan.log import Log
from tensorsan.options import OnError, Options
from tensorsan.report import text, watched
from tensorsan.runner.command import program_environment
from tensorsan.runner.stopping import debugged_as
from tensorsan.suppressions import Suppressions
from tensorsan.suppressions.baseline import reaches
from tensorsan.suppressions.scopes import ScopedDiagnosis
from tensorsan.watch import control, start
from tensorsan.wire import append_event


class Session:
    """Reacts to what this process records: prints warnings, and has errors raised."""

    def __init__(self, path: str, prints: bool) -> None:
        self.diagnosis = ScopedDiagnosis(path)
        self.prints = prints
        self.suppressions = Suppressions.published(path)
        self._shown: set[tuple[object, ...]] = set()
        self._debugged: set[tuple[object, ...]] = set()
        # pytest lends the terminal to the debugger with this.
        self.with_terminal: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        self.before_quitting: Callable[[], None] = lambda: None
        self._last_error = 0  # The id of the exception that a cell last ended with.
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]

    def on_recorded(self) -> Found | None:
        with self._lock:
            return self.react(self.intact().news(os.getpid()))

    def intact(self) -> Diagnosis:
        """A program that closes all its descriptors, as a daemon does, takes the log with them, and gets a new one."""
        if self.prints and not self.diagnosis.can_read():
            lost = self.diagnosis
            while (log := Log()).path == lost.path:  # To the core, that path still means the old one.
                continue
            for event in lost.events.values():
                if not isinstance(event, Tallies):  # Its counters are gone.
                    append_event(log.path, event)
            self.diagnosis = ScopedDiagnosis(log.path)
            self.diagnosis.news()
            start.move_log(log.path)
            if passed_on := _passed_to_children(lost.path):
                os.environ[options.ENVIRONMENT_VARIABLE] = options.encode(log.path, passed_on)
        return self.diagnosis

    def reach_children(self, chosen: Options) -> None:
        """A forked child is watched as it is. One that starts a new Python learns of the log from its environment."""
        log = self.intact().path
        was_reached = _passed_to_children(log)
        os.environ.update(program_environment(log, chosen).items() - os.environ.items())
        server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
        children = getattr(sys.modules.get("multiprocessing"), "active_children", list)
        if not was_reached and (getattr(server, "_forkserver_pid", None) or children()):
            gap = "some worker processes", "they, or their fork server, started before enable()"
            control.record_unchecked(*gap)
            _say(f"tensorsan: unchecked: {': '.join(gap)}")

    def findings(self) -> list[Finding]:
        with self._lock:
            return self._counting(self.intact().report().findings)

    def say_what_was_watched(self) -> None:
        _say(f"tensorsan: watched {watched.describe([self.intact().path])}")

    def catch_up(self) -> None:
        """After a notebook's cell: prints its child processes' findings, and lets the next cell show its own."""
        error = self._error_of_cell()
        start.settle(is_failing=error is not None)
        if error is not None:
            start.note_uncaught(error)
        with self._lock:
            for finding in self._counting(self.intact().news()):
                self._print(finding)
                self._debug(finding)
            self._shown.clear()
            self._debugged.clear()
            control.describe_repeats_anew()

    def _error_of_cell(self) -> BaseException | None:
        error: BaseException | None = getattr(sys, "last_value", None)
        is_new, self._last_error = id(error) != self._last_error, id(error)
        return error if is_new else None

    def _counting(self, findings: list[Finding]) -> list[Finding]:
        return self.suppressions.apply(Report(findings)).findings

    def _print(self, finding: Finding) -> None:
        if self.prints and (key := (finding.identity, finding.severity)) not in self._shown:
            self._shown.add(key)
            _say(text.render_finding(finding, text.wants_colour(sys.stderr)))

    def _debug(self, finding: Finding) -> None:
        if not start.options().pdb or finding.severity == "note" or finding.identity in self._debugged:
            return
        from tensorsan.session import debugger

        self._debugged.add(finding.identity)
        with self.with_terminal(), debugger.own_streams():
            if (finding.identity, finding.severity) not in self._shown:
                _say(text.render_finding(finding, text.wants_colour(sys.stderr)))
            try:
                append_event(self.diagnosis.path, Debugged(finding=debugged_as(finding)))
                wants_to_end = debugger.debug(finding)
            except Exception as error:  # As with a closed or captured input. The finding must still have its effect.
                _say(f"tensorsan: the debugger could not run: {printable(str(error))}")
                return
        if wants_to_end:
            self.before_quitting()
            control.stop()

    def react(self, news: list[Finding]) -> Found | None:
        """Decides about the findings that are new or have happened again. What it returns is raised."""
        news, on_error = self._counting(news), start.options().on_error
        mildest = start.options().raises_at if on_error == OnError.RAISE else "error"
        goes_on = on_error in (OnError.SKIP, OnError.GO_ON)
        errors = [finding for finding in news if reaches(finding.severity, mildest) and not goes_on]
        for finding in news:
            if finding not in errors:
                self._print(finding)
            self._debug(finding)
        if errors and on_error == OnError.STOP:
            control.stop()
        return Found(errors, "\n" + "\n".join(map(text.render_finding, errors))) if errors else None


def _say(message: str) -> None:
    """A stream that is closed, or cannot spell the text, must not keep an error from being raised."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            print(message, file=sys.stderr)


_session: Session | None = None


def current() -> Session:
    """The session of this process, which must be watched."""
    global _session
    if _session is None:
        _session = Session(start.log_path(), start.options().prints)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("post_execute", _session.catch_up)
    return _session


def on_recorded() -> Found | None:
    return current().on_recorded()


def _passed_to_children(log: str) -> Options | None:
    """The options in the environment, if `enable()` has put them there for this log."""
    value = os.environ.get(options.ENVIRONMENT_VARIABLE, "")
    if options.decode_log(value)[0] == log and (found := options.decode(value)).prints:
        return found
    return None
