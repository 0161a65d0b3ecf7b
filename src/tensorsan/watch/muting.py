"""Keeps tensorsan's own use of torch from being checked as if it were the program's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensorsan.watch import _core


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """In here, this thread's operators and foreign calls are not checked."""
    _core.mute(1)
    try:
        yield
    finally:
        _core.mute(-1)


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """Undoes one enclosing `unwatched`."""
    _core.mute(-1)
    try:
        yield
    finally:
        _core.mute(1)
