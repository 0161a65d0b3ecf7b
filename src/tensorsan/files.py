"""Reads and compares the files that a command was given."""

from __future__ import annotations

import os

from tensorsan.errors import UsageError

_CHUNK = 1 << 16


def read_bytes(path: str, limit: int) -> bytes:
    """It may be a pipe, whose size is not known beforehand. Raises `UsageError`."""
    data = bytearray()
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit
            while not too_large and (chunk := file.read(_CHUNK)):
                data += chunk
                too_large = len(data) > limit
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if too_large:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return bytes(data)


def is_same_file(first: str, second: str) -> bool:
    """Through links of both kinds, and also before the file exists."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
