"""Writes a report so that nobody sees half of one, and no other file is lost."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator

from tensorsan.console import printable, say, short_path
from tensorsan.errors import UsageError
from tensorsan.report import recognition
from tensorsan.report.placeholders import expand_placeholders, host

_STANDARD_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_SOURCE_SUFFIXES = {".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".hip", ".h", ".hpp", ".toml"}
_LOCK_TRIES = 300


class Destination:
    """Where an output goes. Making one checks that it can be written without loss, and changes nothing."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind = expand_placeholders(name), kind
        inherited = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", self.name)
        # Opening these by name would truncate a file that the shell redirected them to.
        self.descriptor = int(inherited[1]) if inherited else _STANDARD_STREAMS.get(self.name)
        self.is_stream = self.descriptor is not None
        try:
            self.path = os.path.realpath(self.name)  # The program may change folder, and a link should stay one.
            self._version = self._current_version()
            self._check()
        except OSError as error:
            raise self._failure(error) from None

    def refuse(self, why: str) -> UsageError:
        return UsageError(f"will not write to {printable(self.name)}: {why}")

    def write(self, text: str) -> None:
        data = text.encode("utf-8", "backslashreplace")
        try:
            if self.descriptor is not None:
                if sys.stdout:
                    sys.stdout.flush()
                with open(self.descriptor, "wb", closefd=False) as stream:
                    stream.write(data)
            elif self.is_stream:
                with open(self.path, "wb") as file:
                    file.write(data)
            else:
                self._write_file(data)
        except BrokenPipeError:
            pass  # The reader has seen enough.
        except OSError as error:
            raise self._failure(error) from None

    def _write_file(self, data: bytes) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)  # The program may have cleared its output folder.
        with _taking_turns(os.path.dirname(self.path)):
            if is_taken := self._current_version() not in (None, self._version):
                self._step_aside()
            if not self._replace(data):
                with open(self.path, "wb") as file:
                    file.write(data)
            self._version = self._current_version()
        if is_taken:
            message = f"something else wrote {self.name} meanwhile, so the report is in {short_path(self.path)}"
            say(sys.stderr, message)

    def _step_aside(self) -> None:
        """The program has written a file of that name, or another rank its report."""
        stem, suffix = os.path.splitext(self.path)
        while os.path.lexists(self.path):
            stem += f".{host()}-{os.getpid()}"
            self.path = stem + suffix

    def _current_version(self) -> tuple[int, int, int] | None:
        """None while there is nothing to lose."""
        try:
            found = os.stat(self.path)
        except OSError:
            return None
        is_empty = stat.S_ISREG(found.st_mode) and not found.st_size
        return None if is_empty else (found.st_ino, found.st_size, found.st_mtime_ns)

    def _failure(self, error: OSError) -> UsageError:
        return UsageError(f"cannot write {printable(self.name) or 'a report with an empty name'}: {error.strerror}")

    def _check(self) -> None:
        if self.descriptor is not None:
            os.fstat(self.descriptor)
        elif os.path.isdir(self.path) or self.name.endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder")
        elif os.path.exists(self.path):
            self.is_stream = not os.path.isfile(self.path)
            if not self.is_stream and not self._is_replaceable():
                raise self.refuse(
                    f"it exists, and is not {recognition.KINDS[self.kind][0]} from tensorsan; "
                    "give the option a new file's name, or remove this file first"
                )
            if not os.access(self.path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            with contextlib.suppress(FileNotFoundError):
                os.stat(self.path)  # Fails for a name that is too long, or a loop of links.
            temporary = self._temporary_name()
            open(temporary, "xb").close()
            os.unlink(temporary)

    def _is_replaceable(self) -> bool:
        if self._version is None:  # An empty __init__.py matters, as in `lint --json pkg/*.py`.
            return os.path.splitext(self.path)[1] not in _SOURCE_SUFFIXES
        return recognition.is_output(self.path, self.kind)

    def _temporary_name(self) -> str:
        return os.path.join(os.path.dirname(self.path), f".tensorsan-{os.urandom(6).hex()}.tmp")

    def _replace(self, data: bytes) -> bool:
        """Writes beside the file and renames. False if only the file itself can be written, as when it is mounted."""
        temporary = self._temporary_name()
        try:
            with open(temporary, "xb") as file:
                file.write(data)
            with contextlib.suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(self.path).st_mode))
            os.replace(temporary, self.path)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV):
                return False
            raise
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        return True


@contextlib.contextmanager
def _taking_turns(folder: str) -> Iterator[None]:
    """The ranks of a job end together, and each must see whether another has just written the file."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(ImportError, OSError):  # Windows, and some network file systems, have no such lock.
            import fcntl

            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            # The lock may be someone else's for good, as under `flock . tensorsan run`.
            for _ in range(_LOCK_TRIES):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield
