"""The event log, which watched processes append to, and the plain views that its events speak of.

The log is private to one run: both ends are always the same version of tensorsan.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import math
import os
import tempfile
from dataclasses import dataclass
from typing import Any

from tensorsan import logfile
from tensorsan.finding import TensorInfo

Event = dict[str, Any]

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


def append_event(path: str, type_name: str, **fields: object) -> None:
    """Adds an event without the native core."""
    with open(logfile.open_log(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(json.dumps({"count": 1, "type": type_name, "pid": os.getpid(), **fields}).encode() + b"\n")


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

    def __del__(self) -> None:
        if hasattr(self, "_file") and self._holds_it():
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


def parse_event(line: bytes) -> Event | None:
    try:
        event = json.loads(line.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and isinstance(event.get("type"), str) and "count" in event else None


@dataclass(frozen=True)
class View:
    """Where a tensor's elements are. `data` is the first one's address, and `strides` count bytes."""

    data: int
    base: int
    storage_bytes: int
    dtype: str
    itemsize: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, fields: dict[str, Any]) -> View:
        return cls(**{**fields, "sizes": tuple(fields["sizes"]), "strides": tuple(fields["strides"])})

    def __str__(self) -> str:
        return str(self.info)

    @property
    def info(self) -> TensorInfo:
        offset = (self.data - self.base + 2**63) % 2**64 - 2**63
        return TensorInfo(
            self.dtype, self.itemsize, self.sizes, self.steps, offset // self.itemsize, self.storage_bytes
        )

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides in elements."""
        return tuple(stride // self.itemsize for stride in self.strides)

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def span(self) -> range:
        """From the lowest byte to the highest."""
        if min(self.sizes, default=1) <= 0:
            return range(self.data, self.data)
        reaches = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.data + low, self.data + high + self.itemsize)

    @property
    def storage(self) -> range:
        return range(self.base, self.base + self.storage_bytes)

    @property
    def fits(self) -> bool:
        span = self.span
        inside = self.base != 0 and self.base <= span.start and span.stop <= self.storage.stop
        return min(self.sizes, default=0) >= 0 and (not span or inside)

    @property
    def is_contiguous(self) -> bool:
        return self._is_packed(list(zip(self.strides, self.sizes, strict=True))[::-1])

    @property
    def is_dense(self) -> bool:
        """Contiguous after some permutation of its dimensions."""
        return self._is_packed(sorted(zip(self.strides, self.sizes, strict=True)))

    def _is_packed(self, innermost_first: list[tuple[int, int]]) -> bool:
        expected = self.itemsize
        for stride, size in innermost_first:
            if size != 1 and stride != expected:
                return self.numel == 0
            expected *= size
        return True

    def index_of(self, address: int) -> tuple[int, ...]:
        """The index of the element at an address. The outermost part may be out of range."""
        rest, index = address - self.data, [0] * len(self.sizes)
        moving = [d for d in range(len(index)) if self.strides[d] > 0]
        order = sorted(moving, key=lambda d: (-self.strides[d], self.sizes[d] == 1))
        if address in self.span:
            order = [d for d in order if self.sizes[d] > 1]
        for d in order:
            index[d], rest = divmod(rest, self.strides[d])
        return tuple(index)


def dense_strides(sizes: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(sizes[d + 1 :]) for d in range(len(sizes)))
