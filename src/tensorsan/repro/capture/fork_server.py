"""A warm, watched process that runs each candidate script in a fork of itself. `repro/oracle.py` starts it.

It reads a line of JSON for each request, and answers with the fork's exit status.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import resource
import signal
import sys
import types

from tensorsan.watch import control


def _run(path: str) -> None:
    status = 1
    try:
        os.setsid()
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), vars(main))
        status = 0
    finally:
        control.check_live_blocks()
        os._exit(status)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nowhere, descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for line in requests:
        request = json.loads(line)
        for name in request["imports"]:
            with contextlib.suppress(Exception):  # The script fails on it by itself.
                importlib.import_module(name)
        gc.freeze()
        child = os.fork()
        if not child:
            signal.alarm(request["seconds"])
            _run(request["path"])
        try:
            status = os.waitpid(child, 0)[1]
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)  # With whatever it started.
        print(os.waitstatus_to_exitcode(status), file=answers)


if __name__ == "__main__":
    serve()
