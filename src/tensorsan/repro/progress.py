"""Shows how shrinking goes: one line that changes on a terminal, and a line now and then elsewhere."""

from __future__ import annotations

import shutil
import time
from typing import TextIO

from tensorsan.report.wording import printable

LOG_SECONDS = 10.0


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._is_shown = False
        self._logged = time.monotonic()

    def say(self, message: str) -> None:
        self.write("".join(f"{printable(line)}\n" for line in f"tensorsan: {message}".split("\n")))

    def status(self, message: str) -> None:
        if self.stream.isatty():
            self.write(f"tensorsan: {message}"[: shutil.get_terminal_size().columns - 1])
            self._is_shown = True
        elif time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            self.say(message)

    def write(self, text: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        self.stream.write("\r\x1b[K" * self._is_shown + text.encode(encoding, "backslashreplace").decode(encoding))
        self.stream.flush()
        self._is_shown = False
