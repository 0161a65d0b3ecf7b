"""What `check` needs in order to call a function under watch, and to leave its own work unwatched."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

from tensorsan.watch import _core


@contextlib.contextmanager
def _muted_by(change: int) -> Iterator[None]:
    _core.mute(change)
    try:
        yield
    finally:
        _core.mute(-change)


def unwatched() -> contextlib.AbstractContextManager[None]:
    """In here, this thread's operators and foreign calls are not checked."""
    return _muted_by(1)


def watched() -> contextlib.AbstractContextManager[None]:
    """Undoes one enclosing `unwatched`."""
    return _muted_by(-1)


def fork() -> int:
    """As `os.fork`, but first ends OpenMP's idle threads, since the child would wait for them for ever."""
    _core.dismiss_workers()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About forking with threads.
        return os.fork()


def use_one_thread() -> None:
    """For a forked child: OpenMP then starts no threads, and waits for none."""
    _core.run_serially()


def count_uninitialized(tensor: Any) -> int:
    """How many elements still hold the pattern that `empty` filled them with."""
    if not tensor.is_cuda:
        return _core.count_unwritten(tensor)
    from tensorsan.watch.cuda import testing

    return testing.count_uninitialized(tensor)
