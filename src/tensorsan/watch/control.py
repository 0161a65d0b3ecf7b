"""What the layers above may do with a process that `start` has begun to watch."""

from __future__ import annotations

import os

import tensorsan.watch.gil  # noqa: F401
from tensorsan.watch import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# The core takes these in the place of a command's three streams.
_AT_EVERY_STOP = (-1, -1, -1)
_IF_UNREAD = (-2, -2, -2)


def stop() -> NoReturn:
    """Ends the process as an error does: flushes the program's output and exits with 66."""
    _core.stop()


def run_at_stop(command: list[str]) -> None:
    """When an error ends the process, it first runs `command` and waits for it. An empty one runs nothing."""
    _set_command(command, _AT_EVERY_STOP)


def run_if_log_is_unread(command: list[str]) -> None:
    """The same at a stop and at exit, but only if the `tensorsan run` that was reading the log has ended."""
    _set_command(command, _IF_UNREAD)


def exec_at_stop(command: list[str]) -> None:
    """When an error ends the process, `command` takes its place, with the standard streams as they are now."""
    _set_command(command, (os.dup(0), os.dup(1), os.dup(2)))


def _set_command(command: list[str], streams: tuple[int, int, int]) -> None:
    _core.set_last_words([os.fsencode(word) for word in command], streams)


def check_live_blocks() -> None:
    """Does now what is otherwise done at exit."""
    _core.finish()
    if _core.sites_are_full():
        _core.unchecked("the Python lines of later findings", "the program has run too many pieces of code")


def describe_repeats_anew() -> None:
    """For a new test or cell, whose findings should not show the callers and tensors of an earlier one."""
    _core.forget()


def record_unchecked(what: str, why: str) -> None:
    _core.unchecked(what, why)


def record_enabled() -> None:
    """Tells whoever reads the log that errors are now raised in this process, which may catch them."""
    _core.note("enabled", "{}")
