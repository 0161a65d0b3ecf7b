"""Keeps tensorsan's own use of torch from being checked as if it were the program's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensorsan.watch import _core


@contextlib.contextmanager
def unwatched(depth: int = 1) -> Iterator[None]:
    """In here, this thread's operators and foreign calls are not checked."""
    _core.mute(depth)
    try:
        yield
    finally:
        _core.mute(-depth)


def watched() -> contextlib.AbstractContextManager[None]:
    """Undoes one enclosing `unwatched`."""
    return unwatched(-1)
