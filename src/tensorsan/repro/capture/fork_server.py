"""A warm, watched process that runs each candidate script in a fork of itself. `repro/oracle.py` starts it.

It reads a line of JSON for each request, and answers with the fork's exit status.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import resource
import signal
import sys
import types

from tensorsan.watch import control, forks, start, uncaught


def _run(path: str, seconds: int) -> None:
    signal.alarm(seconds)
    os.setsid()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), vars(main))
    except Exception as error:
        uncaught.record(error)
        raise
    finally:
        start.settle()
        control.check_live_blocks()


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    forks.silence(0, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for line in requests:
        request = json.loads(line)
        for name in request["imports"]:
            with contextlib.suppress(Exception):  # The script fails on it by itself.
                importlib.import_module(name)
        gc.freeze()
        child = forks.start_child(functools.partial(_run, request["path"], request["seconds"]))
        try:
            status = forks.wait(child)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)  # With whatever it started.
        print(status, file=answers)


if __name__ == "__main__":
    serve()
