"""Prints the findings of a process that used `enable()` and cannot go on. That process waits for this one."""

from __future__ import annotations

import os
import sys

from tensorsan.checks.diagnose import Diagnosis
from tensorsan.errors import EXIT_FINDINGS
from tensorsan.report import text


def main(log: str) -> None:
    report, colour = Diagnosis(log).report(), text.wants_colour(sys.stderr)
    errors = [finding for finding in report.findings if finding.severity == "error" and finding.pid == os.getppid()]
    causes = [finding for finding in errors[:-1] if finding.kind == "library-clash"]
    for finding in causes + errors[-1:]:
        print(text.render_finding(finding, colour), file=sys.stderr)
    ending = f"the process could not go on (exit code {EXIT_FINDINGS})"
    print(text.render_summary(report, colour, ending), end="", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1])
