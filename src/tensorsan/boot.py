"""Starts watching in a Python process below `tensorsan run` or `enable()`, before any of the program's code.

Imports next to nothing: a module loaded this early would win over one of the same name beside the user's script.
"""

from __future__ import annotations

import os
import sys

from tensorsan import logfile, options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorsan.session.reaction import Session

_session: Session | None = None


def boot() -> None:
    if not (run := os.environ.get(options.ENVIRONMENT_VARIABLE)):
        return
    log, fingerprint = options.decode_log(run)
    if obstacle := _reach(log, fingerprint):
        del os.environ[options.ENVIRONMENT_VARIABLE]  # Said once, and not again by each of its children.
        if sys.stderr:
            sys.stderr.write(f"tensorsan: process {os.getpid()} is not watched: {obstacle}\n")
        return
    try:
        from tensorsan.watch import control, start
    except ImportError as error:
        _say_unwatched(log, f"tensorsan's native core does not load there: {error}")
        return
    if start.is_watching():
        return
    from tensorsan.runner import exit_command

    chosen = options.decode(run)
    control.set_stop_command(exit_command.command(), "run" if chosen.prints else "run if unread")
    if chosen.record:
        start.after_import("torch", lambda: _begin_capture(chosen.record, log))
    start.start(log, chosen, _ask_session)
    if chosen.scope:
        control.join_scope(chosen.scope)
        os.register_at_fork(after_in_child=lambda: control.join_scope(chosen.scope))


def _ask_session() -> BaseException | None:
    """A session needs many modules, so it is made only once there is something for it to decide."""
    global _session
    if _session is None:
        from tensorsan.session.reaction import current

        _session = current()
    return _session.on_recorded()


def _begin_capture(settings: str, log: str) -> None:
    from tensorsan.repro.capture import recorder

    recorder.begin(settings, log)


def _reach(log: str, fingerprint: str) -> str | None:
    """Pins the log, or says what is in the way."""
    try:
        logfile.pin(log)
        if logfile.fingerprint(log) == fingerprint:
            os.close(logfile.open_log(log, os.O_RDWR))
            return None
    except PermissionError:
        return "it may not open the log of the run above it, which is another user's; start tensorsan as this user"
    except OSError:
        pass
    return (
        f"the run that {options.ENVIRONMENT_VARIABLE} names has ended, or is on another machine or in another "
        "container; start tensorsan here, or unset the variable"
    )


def _say_unwatched(log: str, why: str) -> None:
    import json

    event = {"count": 1, "type": "unchecked", "pid": os.getpid(), "what": f"processes of {sys.executable}", "why": why}
    with open(logfile.open_log(log, os.O_WRONLY | os.O_APPEND), "w", encoding="ascii") as file:
        file.write(json.dumps(event) + "\n")
