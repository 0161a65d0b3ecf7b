"""Which of a program's findings is to become a script. The reader and the recorded processes both ask."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path

from tensorsan.finding import Finding
from tensorsan.suppressions.entry import Suppression


@dataclass(frozen=True)
class Aim:
    kind: str = ""
    file: str = ""  # A whole path, or its last parts.
    line: int = 0
    suppressions: tuple[Suppression, ...] = ()

    @property
    def is_chosen(self) -> bool:
        return bool(self.kind or self.line)

    @property
    def passes_over(self) -> bool:
        """Whether the program may have to go on after an error."""
        return self.is_chosen or bool(self.suppressions)

    def __call__(self, finding: Finding) -> bool:
        """A note counts only if it is asked for."""
        if (finding.severity == "note" and not self.is_chosen) or self.kind not in ("", finding.kind):
            return False
        return self._is_on_line(finding) and not any(entry.matches(finding) for entry in self.suppressions)

    def _is_on_line(self, finding: Finding) -> bool:
        places = [(frame.file or "", frame.line) for frame in (finding.culprit, finding.native) if frame]
        if not self.file:
            return not self.line or any(line == self.line for _, line in places)
        return any(line == self.line and f"/{file}".endswith(f"/{self.file}") for file, line in places)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else f"line {self.line}"
        return f"{self.kind} finding".lstrip() + f" at {place}" * bool(self.line)

    def save(self, folder: str) -> None:
        Path(folder, "aim").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: str) -> Aim:
        """The folder is private to the run, so its pickles can be trusted."""
        aim: Aim = pickle.loads(Path(folder, "aim").read_bytes())
        return aim
