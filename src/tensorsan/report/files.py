"""Reads text files as people save them, and writes reports so that nobody sees half of one."""

from __future__ import annotations

import codecs
import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator

from tensorsan.errors import UsageError
from tensorsan.report import recognition
from tensorsan.report.wording import printable, short_path

# UTF-32's marks come first: the little-endian one starts like UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_STANDARD_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
# MPI's come before Slurm's, which the ranks of an mpirun inherit from the batch script. native/events.c has the same.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_SOURCE_SUFFIXES = {".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".hip", ".h", ".hpp", ".toml"}
_CHUNK = 1 << 16
_LOCK_TRIES = 300


def read_text(path: str, limit: int) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line endings."""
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
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _rank() -> str:
    for name in _RANK_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return os.environ[name]
    raise UsageError(f"{{rank}} needs one of {', '.join(_RANK_VARIABLES)} to be set; use {{host}} and {{pid}} instead")


def _host() -> str:
    import platform

    return platform.node()


def expand_placeholders(name: str) -> str:
    """Fills in {host}, {pid} and {rank}, so that the processes of a job do not write over each other."""
    values = {"host": _host, "pid": os.getpid, "rank": _rank}
    for word in re.findall(r"\{(\w+)\}", os.path.basename(name)):
        if word not in values:
            raise UsageError(f"unknown placeholder {{{word}}} in {name}; there are {{host}}, {{pid}} and {{rank}}")
    return re.sub(r"\{(host|pid|rank)\}", lambda match: str(values[match[1]]()), name)


def is_same_file(first: str, second: str) -> bool:
    """Through links of both kinds, and also before the file exists."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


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
        if is_taken and sys.stderr:
            message = f"something else wrote {self.name} meanwhile, so the report is in {short_path(self.path)}"
            print(f"tensorsan: {printable(message)}", file=sys.stderr)

    def _step_aside(self) -> None:
        """The program has written a file of that name, or another rank its report."""
        stem, suffix = os.path.splitext(self.path)
        while os.path.lexists(self.path):
            stem += f".{_host()}-{os.getpid()}"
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
            trial = self._temporary_name()
            open(trial, "xb").close()
            os.unlink(trial)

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
