"""How a test's findings travel on its reports."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import pytest

from tensorsan.finding import Finding
from tensorsan.report.json_format import from_data, to_data

_ATTRIBUTE = "tensorsan"


@dataclass
class Record:
    """What was taken from a log for one report. pytest-xdist and the journal pass it on with the report."""

    log: str
    expects: list[str] = field(default_factory=list)  # The marker's kinds.
    caused: list[Finding] = field(default_factory=list)  # Suppressed ones too, so that they can be counted.
    expected: list[Finding] = field(default_factory=list)
    outside: list[Finding] = field(default_factory=list)  # From before the test, such as from an import.

    def add(self, findings: Sequence[Finding]) -> None:
        for finding in findings:
            (self.expected if finding.kind in self.expects else self.caused).append(finding)

    def attach(self, report: pytest.TestReport) -> None:
        if self.expects or self.caused or self.outside:
            setattr(report, _ATTRIBUTE, json.dumps(to_data(self)))

    @classmethod
    def of(cls, report: pytest.TestReport) -> Record | None:
        return from_data(cls, json.loads(getattr(report, _ATTRIBUTE))) if hasattr(report, _ATTRIBUTE) else None
