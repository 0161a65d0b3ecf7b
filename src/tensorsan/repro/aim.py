"""Which of a program's findings is to become a script. The reader and the recorded processes both ask."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path

from tensorsan.finding import Finding
from tensorsan.report.filters import INNER_ROLES
from tensorsan.suppressions import Suppressions


@dataclass(frozen=True)
class Aim:
    kind: str = ""
    file: str = ""  # A whole path, or its last parts.
    line: int = 0
    suppressions: Suppressions = field(default_factory=Suppressions)

    @property
    def is_chosen(self) -> bool:
        return bool(self.kind or self.line)

    @property
    def passes_over(self) -> bool:
        """Whether the program may have to go on after an error. The core looks out for ignore comments itself."""
        return self.is_chosen or bool(self.suppressions.entries or self.suppressions.baseline.known)

    def __call__(self, finding: Finding) -> bool:
        """A note counts only if it is asked for."""
        # A baseline's finding stands for the first one like it, so each is matched, as under `run`.
        if self.suppressions.matches(finding) or (finding.severity == "note" and not self.is_chosen):
            return False
        return self.kind in ("", finding.kind) and self._is_on_line(finding)

    def _is_on_line(self, finding: Finding) -> bool:
        inner = (step.frame for step in finding.story if step.role in INNER_ROLES)
        places = [(frame.file or "", frame.line) for frame in (finding.culprit, finding.native, *inner) if frame]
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
