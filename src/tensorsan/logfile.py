"""Opens a log only while its path still names it.

A log's path is a descriptor of the process that reads it. Later, or on another machine, the same path can be any file
of any process. This module is loaded at the start of every watched process, so it imports next to nothing.
"""

from __future__ import annotations

import errno
import os

_PRIME = 2**61 - 1

_pinned: dict[str, tuple[int, int]] = {}


def fingerprint(path: str) -> str:
    """Tells a log from every other file without opening it: its real name has a random part. Raises `OSError`."""
    name = int.from_bytes(os.fsencode(os.path.realpath(path)), "big")
    return f"{os.stat(path).st_ino:x}-{name % _PRIME:x}"


def pin(path: str) -> None:
    """From now on, `path` stands for the file that it names at this moment."""
    _pinned[path] = _identity(path)


def is_log(file: str | int, path: str) -> bool:
    """Whether a path or a descriptor leads to the log that `path` stands for. Raises `OSError`."""
    found = _identity(file)
    return found == _pinned.get(path, found)


def open_log(path: str, flags: int) -> int:
    # Checked before it is opened too, because opening a pipe or a device has effects of its own.
    if is_log(path, path):
        descriptor = os.open(path, flags | os.O_NOCTTY | os.O_NONBLOCK)
        if is_log(descriptor, path):
            return descriptor
        os.close(descriptor)
    raise OSError(errno.ESTALE, "it is no longer tensorsan's log", path)


def _identity(file: str | int) -> tuple[int, int]:
    found = os.stat(file)
    return found.st_dev, found.st_ino
