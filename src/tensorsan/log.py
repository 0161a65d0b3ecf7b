"""Makes and reads a run's event log, which watched processes append to.

The log is private to one run: both ends are always the same version of tensorsan.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import tempfile
from collections.abc import Callable

from tensorsan import logfile
from tensorsan.events import Event
from tensorsan.wire import parse_event

_CHUNK = 4096
_COUNT_BYTES = 32  # Every record starts with its count.


class Log:
    """A file with no name, in memory where this Python can, so that a full or read-only disk does no harm.

    It lasts as long as the process. It needs a name only where /proc is missing, or is another container's.
    """

    def __init__(self) -> None:
        prefix, name = f"tensorsan-{os.urandom(8).hex()}", None
        try:
            descriptor = os.memfd_create(prefix)
        except (OSError, AttributeError):  # conda's Python is built without it.
            descriptor, name = tempfile.mkstemp(prefix=prefix)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        if not (os.path.exists(self.path) and os.path.samestat(os.stat(self.path), os.fstat(descriptor))):
            self.path = name or tempfile.mkstemp(prefix=prefix)[1]
            atexit.register(_remove, self.path, os.getpid())
        elif name:
            os.unlink(name)
        logfile.pin(self.path)


def _remove(path: str, owner: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.getpid() == owner:
            os.unlink(path)


def read_log(path: str, start: int = 0) -> tuple[dict[int, Event], int]:
    """The events from offset `start` on, by their offsets, and the offset at which to go on."""
    with open(logfile.open_log(path, os.O_RDONLY), "rb") as file:
        file.seek(start)
        return _parse_lines(file.read(), start)


class LogReader:
    """Follows a log. It holds a descriptor, for when the program has used up its own or the path has gone."""

    def __init__(self, path: str) -> None:
        self._path, self._end = path, 0
        self._held = logfile.open_log(path, os.O_RDONLY)
        self._file = os.fstat(self._held)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "_file") and self._holds_it():
            os.close(self._held)

    def _holds_it(self) -> bool:
        """Programs close descriptors that they do not know."""
        try:
            return os.path.samestat(os.fstat(self._held), self._file)
        except OSError:
            return False

    def reopen(self) -> None:
        if not self._holds_it():
            self._held = logfile.open_log(self._path, os.O_RDONLY)

    def read_new(self) -> dict[int, Event]:
        self.reopen()
        data = os.pread(self._held, max(os.fstat(self._held).st_size - self._end, 0), self._end)
        events, self._end = _parse_lines(data, self._end)
        return events

    def count_at(self, offset: int) -> int:
        """An event's count, which changes in place. Call `read_new` first."""
        return int(os.pread(self._held, _COUNT_BYTES, offset).partition(b":")[2].partition(b",")[0])

    def read_again(self, offset: int) -> Event | None:
        """For the "times" of a skipped check, which changes in place too."""
        data = b""
        while b"\n" not in data and (more := os.pread(self._held, _CHUNK, offset + len(data))):
            data += more
        return parse_event(data.partition(b"\n")[0])


def _parse_lines(data: bytes, start: int) -> tuple[dict[int, Event], int]:
    events = {}
    for line in data.split(b"\n")[:-1]:  # The last is empty, or still being written.
        if (event := parse_event(line)) is not None:
            events[start] = event
        start += len(line) + 1
    return events, start
