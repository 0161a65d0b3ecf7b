"""Prints safely to any stream, and keeps a status line on a terminal."""

from __future__ import annotations

import math
import os
import time
import unicodedata
from typing import TextIO

_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_WIPE_LINE = "\r\x1b[K"
_USUAL_COLUMNS = 80


def printable(text: str) -> str:
    """Spells out what could steer a terminal or hide text: controls, direction marks and undecodable bytes."""
    return text if text.isprintable() else "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable() or unicodedata.category(character) == "Zs":
        return character
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # How Python holds a byte of a file name that it could not decode.
        code -= 0xDC00
    spelled = f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
    return _NAMED_ESCAPES.get(character, spelled)


def short_path(path: str) -> str:
    """The path from the working folder, if the file is below it."""
    try:
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:  # The program removed its working folder.
        return path


def is_terminal(stream: TextIO | None) -> bool:
    """Whether it understands escape sequences."""
    return os.environ.get("TERM") != "dumb" and stream is not None and not stream.closed and stream.isatty()


def write(stream: TextIO | None, message: str) -> None:
    """Prints in whatever encoding the stream has. A reader that left, such as `head`, changes no exit code."""
    if stream is None:  # Python was started with it closed.
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(message.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python flushes once more at exit, and would complain there.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def say(stream: TextIO | None, message: str) -> None:
    """Prints a message of tensorsan's own, which may have several lines."""
    write(stream, "".join(f"{printable(line)}\n" for line in f"tensorsan: {message}".split("\n")))


class Progress:
    """One line that changes on a terminal. Elsewhere, a line after each `log_seconds`."""

    def __init__(self, stream: TextIO, log_seconds: float = math.inf) -> None:
        self.stream = stream
        self._log_seconds = log_seconds
        self._logged = time.monotonic()
        self._is_shown = False

    def status(self, message: str) -> None:
        if is_terminal(self.stream):
            columns = os.get_terminal_size(self.stream.fileno()).columns or _USUAL_COLUMNS
            write(self.stream, _WIPE_LINE + printable(f"tensorsan: {message}")[: columns - 1])
            self._is_shown = True
        elif time.monotonic() - self._logged > self._log_seconds:
            self._logged = time.monotonic()
            self.say(message)

    def say(self, message: str) -> None:
        self.close()
        say(self.stream, message)

    def close(self) -> None:
        """Wipes the status line."""
        if self._is_shown:
            write(self.stream, _WIPE_LINE)
            self._is_shown = False
