"""Watching from inside a running process: `enable()` and `findings()`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

from tensorsan import options
from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.errors import UsageError
from tensorsan.finding import Finding, Found, Report, merge
from tensorsan.log import Log
from tensorsan.options import OnError, Options
from tensorsan.report import text
from tensorsan.runner import exit_command
from tensorsan.runner.command import program_environment
from tensorsan.suppressions import Suppressions
from tensorsan.wire import append_event


class Session:
    """Reacts to what this process records: prints warnings, and has errors raised."""

    def __init__(self, path: str, prints: bool) -> None:
        self.diagnosis = Diagnosis(path)
        self.prints = prints
        self.suppressions = Suppressions.published(path)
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
            start.move_log(log.path)
            if passed_on := _passed_to_children(lost.path):
                os.environ[options.ENVIRONMENT_VARIABLE] = options.encode(log.path, passed_on)
        return self.diagnosis

    def catch_up(self) -> None:
        """After a notebook's cell: prints its child processes' findings, and lets the next cell show its own."""
        from tensorsan.watch import control

        with self._lock:
            for finding in self._counting(self.intact().news()):
                self._print(finding)
            self._shown.clear()
            control.describe_repeats_anew()

    def _counting(self, findings: list[Finding]) -> list[Finding]:
        return self.suppressions.apply(Report(findings)).findings

    def _print(self, finding: Finding) -> None:
        if self.prints and (key := (finding.identity, finding.severity)) not in self._shown:
            self._shown.add(key)
            _say(text.render_finding(finding, text.wants_colour(sys.stderr)))

    def react(self, news: list[Finding]) -> Found | None:
        """Decides about the findings that are new or have happened again. What it returns is raised."""
        from tensorsan.watch import control, start

        news, on_error = self._counting(news), start.options().on_error
        errors = [finding for finding in news if finding.severity == "error" and on_error != OnError.SKIP]
        if errors and on_error == OnError.STOP:
            control.stop()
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


def current() -> Session:
    """The session of this process, which must be watched."""
    global _session
    if _session is None:
        from tensorsan.watch import handlers, start

        _session = Session(start.log_path(), start.options().prints)
        handlers.register(_session.on_recorded)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("post_execute", _session.catch_up)
    return _session


def _passed_to_children(log: str) -> Options | None:
    """The options in the environment, if `enable()` has put them there for this log."""
    value = os.environ.get(options.ENVIRONMENT_VARIABLE, "")
    if options.decode_log(value)[0] == log and (found := options.decode(value)).prints:
        return found
    return None


def _reach_children(log: str, chosen: Options) -> None:
    """A forked child is watched as it is. One that starts a new Python learns of the log from its environment."""
    from tensorsan.watch import control

    was_reached = _passed_to_children(log)
    os.environ.update(program_environment(log, chosen).items() - os.environ.items())
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    children = getattr(sys.modules.get("multiprocessing"), "active_children", list)
    if not was_reached and (getattr(server, "_forkserver_pid", None) or children()):
        gap = "some worker processes", "they, or their fork server, started before enable()"
        control.record_unchecked(*gap)
        _say(f"tensorsan: unchecked: {': '.join(gap)}")


def enable(light: bool = False, exact: bool = False, **more: object) -> None:
    """Starts watching this process, and the Pythons that it starts. An error then raises `Found` wherever that is safe.

    The keywords are the options of `tensorsan run`, apart from `--keep-going` and those about the report.
    Tensors that exist already keep their unguarded memory. Calling it again changes the mode.
    """
    if unknown := more.keys() - {name for name, option in options.USER_OPTIONS.items() if option.in_enable}:
        raise TypeError(f"enable() got an unexpected keyword argument {unknown.pop()!r}")
    try:
        from tensorsan.watch import control, start
    except ImportError as error:
        raise UsageError(f"watching needs the native core, for Linux on x86-64 or aarch64: {error}") from None

    def choose(base: Options) -> Options:
        return base.with_choices({"light": light, "exact": exact, **more}).replace(on_error=OnError.RAISE)

    if start.is_watching():
        start.start(start.log_path(), choose(start.options()))
    else:
        control.run_at_stop(exit_command.command())
        start.start(Log().path, choose(Options(prints=True)))
    control.record_enabled()
    if current().prints:
        _reach_children(current().intact().path, choose(Options(prints=True)))


def findings() -> list[Finding]:
    """What has been found so far, in order of first occurrence."""
    is_watched = "tensorsan.watch.start" in sys.modules and sys.modules["tensorsan.watch.start"].is_watching()
    return merge(current().intact().report().findings) if is_watched else []
