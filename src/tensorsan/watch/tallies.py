"""Gives the core room in the log to count what it watches, for `-v`. report/watched.py reads it."""

from __future__ import annotations

import os

from tensorsan import logfile
from tensorsan.options import TALLY_BYTES, tallies_before
from tensorsan.watch import _core

_addresses: dict[str, int] = {}


def count_in(log: str | None) -> None:
    """None stops the counting."""
    if log and log not in _addresses:
        _addresses[log] = _open(log)
    _core.use_tallies(_addresses[log] if log else 0)


def _open(log: str) -> int:
    """The room is a line that is no record, just before the event. The json module may be the program's own."""
    event = f'{{"count": 1, "type": "tallies", "pid": {os.getpid()}}}\n'.encode()
    try:
        with open(logfile.open_log(log, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
            file.write(bytes(2 * TALLY_BYTES) + b"\n" + event)
            return _core.open_tallies(tallies_before(file.tell() - len(event)))
    except OSError:
        return 0
