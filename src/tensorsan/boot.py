"""Starts watching in a Python process below `tensorsan run` or `enable()`, before any of the program's code.

Imports next to nothing: a module loaded this early would win over one of the same name beside the user's script.
"""

from __future__ import annotations

import os
import sys

from tensorsan import logfile, options


def boot() -> None:
    if not (run := os.environ.get(options.ENVIRONMENT_VARIABLE)):
        return
    log, fingerprint, modes = options.decode(run)
    if obstacle := _reach(log, fingerprint):
        del os.environ[options.ENVIRONMENT_VARIABLE]  # Said once, and not again by each of its children.
        if sys.stderr:
            sys.stderr.write(f"tensorsan: process {os.getpid()} is not watched: {obstacle}\n")
        return
    try:
        from tensorsan.watch import handlers, start
    except ImportError as error:
        _say_unwatched(log, f"tensorsan's native core does not load there: {error}")
    else:
        if not start.is_watching():
            from tensorsan.runner import last_words

            start.start(log)
            handlers.register(on_recorded)
            is_enabled = options.ENABLED in modes
            start.set_last_words(last_words.command(), last_words.ALWAYS if is_enabled else last_words.IF_UNREAD)
            asks = is_enabled or options.SUPPRESSING in modes
            on_error = "go on" if "keep_going" in modes else "ask" if asks else "stop"
            start.configure("light" in modes, "exact" in modes, on_error)
            start.watch_imports()


def on_recorded() -> BaseException | None:
    """The session that decides is made only once there is something to decide."""
    from tensorsan.session import current

    return current().on_recorded()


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
