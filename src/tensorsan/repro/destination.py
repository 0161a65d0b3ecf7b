"""The folder that the script goes to. Only files that an earlier `repro` wrote, and nobody changed, are replaced."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tensorsan.errors import UsageError
from tensorsan.repro.oracle import SCRIPT_NAME

README_NAME = "README.md"
MAX_BYTES = 64 << 20


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _read(path: str) -> bytes:
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES)


class Destination:
    def __init__(self, folder: str, inputs: Iterable[str] = ()) -> None:
        self.inputs = list(inputs)
        self._choose(folder)
        existing = os.path.abspath(folder)
        while not os.path.lexists(existing):
            existing = os.path.dirname(existing)
        if not folder or not os.path.isdir(existing):
            raise UsageError(f"cannot write to {folder!r}: {existing if folder else 'it'} is not a folder")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise UsageError(f"cannot write to {folder!r}: permission denied")
        if taken := self._input():
            raise UsageError(f"{taken!r} is an input of this command, and would be replaced; choose another folder")
        if taken := self._users_file():
            raise UsageError(f"{taken!r} exists, and is not as `repro` wrote it; move it, or choose another folder")

    def _choose(self, folder: str) -> None:
        self.folder = folder
        self.script, self.readme = os.path.join(folder, SCRIPT_NAME), os.path.join(folder, README_NAME)

    def _input(self) -> str | None:
        inputs = set(map(os.path.realpath, self.inputs))
        existing = filter(os.path.exists, (self.script, self.readme))
        return next((path for path in existing if os.path.realpath(path) in inputs), None)

    def _users_file(self) -> str | None:
        """The README ends with a comment that holds the digests of both files."""
        marked = re.fullmatch(rb"(.*)\n<!-- checksums (\w+) (\w+) -->\n", _read(self.readme), re.DOTALL)
        if os.path.lexists(self.readme) and not (marked and marked[2] == _digest(marked[1])):
            return self.readme
        if os.path.lexists(self.script) and not (marked and marked[3] == _digest(_read(self.script))):
            return self.script
        return None

    def write(self, script: str, readme: str) -> None:
        code, text = script.encode(), readme.encode(errors="backslashreplace")
        text += b"\n<!-- checksums %s %s -->\n" % (_digest(text), _digest(code))
        try:
            if self._users_file() or self._input():  # Seen only while the program ran. The work is not thrown away.
                self._choose(tempfile.mkdtemp(prefix="repro-", dir=self.folder))
            os.makedirs(self.folder, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                Path(scratch, SCRIPT_NAME).write_bytes(code)
                Path(scratch, README_NAME).write_bytes(text)
                os.replace(Path(scratch, SCRIPT_NAME), self.script)
                os.replace(Path(scratch, README_NAME), self.readme)
        except OSError as error:
            raise UsageError(f"cannot write to {self.folder!r}: {error.strerror}. The script was:\n{script}") from None
