"""Looks through /proc for the processes of a run whose findings would not reach its report."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tensorsan import options
from tensorsan.finding import Unchecked

LONGEST_COMMAND = 80
THREADS_PER_LOOK = 300
# A Python that has loaded none of these has no tensor or array.
ARRAY_LIBRARIES = (b"/libtorch_python.", b"/_multiarray_umath")
# It waits a while for more clients, and runs none of the program's code.
HARMLESS_STRAGGLER = "torch_shm_manager"
# Of /proc/PID/stat, counted from after the name.
FLAGS_FIELD, STACK_FIELD = 6, 25
FORKED_WITHOUT_EXEC = 0x40


class Family:
    def __init__(self, root: int, log: str) -> None:
        self._root = root
        self._log_name = os.fsencode(os.path.realpath(log))
        self._judged: set[tuple[int, bytes]] = set()
        self._debt = 0  # Each thread costs a read, so a job with thousands is looked at less often.
        self.unwatched: list[Unchecked] = []

    def inspect(self, started: Collection[int]) -> None:
        """Notes the Pythons that are not watched. Those in `started` have said at some time that they are."""
        self._debt = max(self._debt - THREADS_PER_LOOK, 0)
        for pid, threads in () if self._debt else _descendants(self._root):
            self._debt += threads
            with contextlib.suppress(OSError):
                status = _read(pid, "stat").rpartition(b")")[2].split()
                program = pid, status[STACK_FIELD]  # An exec moves the stack.
                is_fork = int(status[FLAGS_FIELD]) & FORKED_WITHOUT_EXEC  # A fork is watched if its parent is.
                if not is_fork and program not in self._judged and self._judge(pid, pid in started):
                    self._judged.add(program)

    def _judge(self, pid: int, has_started: bool) -> bool:
        """False if it is too early to tell."""
        try:
            maps = _read(pid, "maps")
        except PermissionError:
            if has_started or not _read(pid, "comm").startswith(b"python"):
                return True
            why = "it runs as another user, who may not open the log"
        else:
            if self._log_name in maps:
                return True
            if not any(name in maps for name in ARRAY_LIBRARIES):
                return False
            if options.ENVIRONMENT_VARIABLE.encode() + b"=" not in _read(pid, "environ"):
                why = f"it was started without the variables {options.ENVIRONMENT_VARIABLE} and PYTHONPATH"
            elif b"/tensorsan/watch/_core." in maps:
                why = "it has a run, an enable() or a pytest of its own to report to"
            else:
                why = "it ignores PYTHONPATH (-I, -E, -S), is older than Python 3.10, or cannot reach the log"
        if command := _command(pid):
            self.unwatched.append(Unchecked(f"the process `{command}`", why))
        return True


def mark_of(environment: Mapping[str, str]) -> bytes:
    """How the variable ends that a run's processes, and no others, are started with. pytest changes its start."""
    return os.fsencode(":" + environment[options.ENVIRONMENT_VARIABLE].partition(":")[2])


def marked(mark: bytes) -> list[int]:
    """The processes that were started with that variable, wherever they have been moved since."""
    name = f"{options.ENVIRONMENT_VARIABLE}=".encode()
    found = []
    with contextlib.suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                variables = _read(pid, "environ").split(b"\0")
                found += [pid] * any(each.startswith(name) and each.endswith(mark) for each in variables)
    return found


def left_behind(mark: bytes) -> list[Unchecked]:
    why = "it was still running when the program ended, so its later findings go only to its standard error"
    commands = set(map(_command, marked(mark))) - {"", HARMLESS_STRAGGLER}
    return [Unchecked(f"the rest of `{command}`", why) for command in sorted(commands)]


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


def _descendants(pid: int) -> Iterator[tuple[int, int]]:
    """Each with its number of threads."""
    waiting = [pid]
    while waiting:
        threads = _threads(pid := waiting.pop())
        yield pid, len(threads)
        for thread in threads:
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
