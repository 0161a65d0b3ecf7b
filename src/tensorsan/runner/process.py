"""Starts a program, waits for it, and signals it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, NoReturn

from tensorsan.errors import UsageError
from tensorsan.runner import family

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
PR_SET_PDEATHSIG = 1
WITNESS_SECONDS = 0.1


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _no_core_dump() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class _Witness:
    """An idle process in our group. A signal that reaches it too was sent to the group, so the program has it."""

    def __init__(self) -> None:
        self._pipe, write_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                _die_with_parent()
                os.closerange(0, write_end)
                while True:
                    os.write(write_end, bytes([signal.sigwait(FORWARDED)]))
            finally:
                os._exit(0)
        os.close(write_end)

    def saw_a_signal(self) -> bool:
        return bool(select.select([self._pipe], [], [], WITNESS_SECONDS)[0] and os.read(self._pipe, 1))

    def dismiss(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


class Program:
    """It cannot tell that it has a parent: same terminal, same signals, same ending.

    From its start on, this process takes the forwarded signals only in `wait`, so none can cut a report short.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._mark = family.mark_of(environment)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*FORWARDED, signal.SIGCHLD})
        self._witness = _Witness()

        def prepare() -> None:
            _die_with_parent()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
        except OSError as error:
            self._witness.dismiss()
            raise UsageError(f"cannot start {command[0]!r}: {error.strerror}") from None
        self.pid = self._process.pid

    def wait(self, seconds: float) -> int | None:
        """The exit code, or minus the signal that ended it, or None if it is still running."""
        received = signal.sigtimedwait({*FORWARDED, signal.SIGCHLD}, seconds)
        if received and received.si_signo in FORWARDED and not self._witness.saw_a_signal():
            self._process.send_signal(received.si_signo)
        status = self._process.poll()
        if status is not None:
            self._witness.dismiss()
        return status

    def signal_all(self, number: int) -> None:
        """Signals the program and every process that it started, wherever they have been moved since."""
        self._process.send_signal(number)
        for pid in set(family.marked(self._mark)) - {self.pid}:
            with contextlib.suppress(OSError):
                os.kill(pid, number)


class Detached:
    """A program in a session of its own, so it is silent and Ctrl-C is for this process. Closing it kills it."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], folder: str, errors: IO[bytes] | None = None
    ) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors or subprocess.DEVNULL,
            cwd=folder,
            env=environment,
            start_new_session=True,
            preexec_fn=_no_core_dump,
        )
        self.pid = self._process.pid

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def signal_all(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        self.signal_all(signal.SIGKILL)
        self._process.wait()


def die_by(number: int) -> NoReturn:
    """Ends this process as a signal ended the program."""
    _no_core_dump()  # The program's core dump is the one that matters.
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    os._exit(128 + number)
