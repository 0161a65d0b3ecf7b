"""Looks through /proc for the processes of a run whose findings would not reach its report."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from tensorsan import options
from tensorsan.finding import Unchecked

LONGEST_COMMAND = 80
# A Python that has loaded none of these has no tensor or array.
ARRAY_LIBRARIES = (b"/libtorch", b"/_multiarray_umath")


class Family:
    def __init__(self, root: int, log: str) -> None:
        self._root = root
        self._log_name = os.fsencode(os.path.realpath(log))
        self._judged: set[int] = set()
        self.unwatched: list[Unchecked] = []

    def inspect(self, started: Collection[int]) -> None:
        """Notes the Pythons that are not watched. Those in `started` have said that they are."""
        alive = set(_descendants(self._root))
        self._judged &= alive
        for pid in alive.difference(self._judged, started):
            with contextlib.suppress(OSError):
                self._judge(pid)

    def _judge(self, pid: int) -> None:
        try:
            maps = _read(pid, "maps")
        except PermissionError:
            if not _read(pid, "comm").startswith(b"python"):
                return
            why = "it runs as another user, who may not open the log"
        else:
            if self._log_name in maps:  # It is a fork of a watched process.
                return self._judged.add(pid)
            if not any(name in maps for name in ARRAY_LIBRARIES):
                return
            if options.ENVIRONMENT_VARIABLE.encode() + b"=" not in _read(pid, "environ"):
                why = f"it was started without the variables {options.ENVIRONMENT_VARIABLE} and PYTHONPATH"
            else:
                why = "it ignores PYTHONPATH (-I, -E, -S), is older than Python 3.10, or cannot reach the log"
        self._judged.add(pid)
        self.unwatched.append(Unchecked(f"the process `{_command(pid)}`", why))


def marked(mark: bytes) -> list[int]:
    """The processes that were started with a variable, wherever they have been moved since."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                found += [pid] * (mark in _read(pid, "environ").split(b"\0"))
    return found


def left_behind(pids: Collection[int]) -> list[Unchecked]:
    why = "it was still running when the program ended, so its later findings go only to its standard error"
    return [Unchecked(f"the rest of `{command}`", why) for command in map(_command, pids) if command]


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


def _descendants(pid: int) -> Iterator[int]:
    waiting = [pid]
    while waiting:
        yield (pid := waiting.pop())
        for thread in _threads(pid):
            with contextlib.suppress(OSError):
                waiting += map(int, _read(pid, f"task/{thread}/children").split())


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def _command(pid: int) -> str:
    """The program and its script, without the arguments, which may be secrets. Empty if the process is gone."""
    try:
        program, *words = os.fsdecode(_read(pid, "cmdline")).split("\0")
    except OSError:
        return ""
    scripts = [word for word in words if word.endswith((".py", ".sh")) and word.split() == [word] and word[0] != "-"]
    named = words[:2] if words[:1] == ["-m"] else scripts[:1]
    return shlex.join([os.path.basename(program), *named])[:LONGEST_COMMAND] if program else ""
