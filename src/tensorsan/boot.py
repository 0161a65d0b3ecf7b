"""Starts watching in a Python process below `tensorsan run`, before any of the program's code.

Imports next to nothing: a module loaded this early would win over one of the same name beside the user's script.
"""

from __future__ import annotations

import os
import sys

from tensorsan import options


def boot() -> None:
    log, modes = options.decode(os.environ.get(options.ENVIRONMENT_VARIABLE, ""))
    if not os.path.exists(log):  # The run is over, and only its environment lives on.
        return
    try:
        from tensorsan.watch import handlers, start
    except ImportError as error:
        _say_unwatched(log, f"tensorsan's native core does not load there: {error}")
    else:
        if not start.is_watching():
            start.start(log)
            handlers.register(on_recorded)
            on_error = "go on" if "keep_going" in modes else "ask" if options.SUPPRESSING in modes else "stop"
            start.configure("light" in modes, "exact" in modes, on_error)
            start.watch_imports()


def on_recorded() -> BaseException | None:
    """The session that decides is made only once there is something to decide."""
    from tensorsan.session import current

    return current().on_recorded()


def _say_unwatched(log: str, why: str) -> None:
    import json

    event = {"count": 1, "type": "unchecked", "pid": os.getpid(), "what": f"processes of {sys.executable}", "why": why}
    with open(log, "a", encoding="ascii") as file:
        file.write(json.dumps(event) + "\n")
