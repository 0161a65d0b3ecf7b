"""Runs a function in a forked child, which may crash. Unlike the child of replay/sandbox.py, it is not confined."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable

from tensorsan.watch import _core


def start_child(work: Callable[[], None]) -> int:
    """Returns its id. It exits with 0 if `work` returns and with 1 if it raises, and runs no `atexit` functions."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # Output that is still buffered would be printed by both processes.
            stream.flush()
    _core.dismiss_workers()  # The child gets none of OpenMP's idle threads, and would wait for them for ever.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About forking with threads.
        child = os.fork()
    if child:
        return child
    status = 1
    try:
        work()
        status = 0
    finally:
        os._exit(status)


def wait(child: int) -> int:
    """Its exit code, or minus the signal that ended it."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def silence(*descriptors: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)
