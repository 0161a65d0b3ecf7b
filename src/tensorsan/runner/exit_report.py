"""Prints the findings of this process's parent, which is ending and waits for it. The log is standard input."""

from __future__ import annotations

import contextlib
import os
import sys
import time

from tensorsan.errors import EXIT_FINDINGS
from tensorsan.finding import Report
from tensorsan.report import text
from tensorsan.suppressions import Suppressions
from tensorsan.suppressions.scopes import ScopedDiagnosis

KERNEL_SECONDS = 1.0
STOPPED = f"could not go on (exit code {EXIT_FINDINGS})"
OUTLIVED = "outlived its run, so this is in no report"


def main(jupyter_server: str, occasion: str) -> None:
    diagnosis, parent = ScopedDiagnosis("/proc/self/fd/0"), os.getppid()
    report = diagnosis.report()
    found = diagnosis.by_offset(is_final=True) | (diagnosis.hidden if occasion == "stopped" else {})
    own = [found[offset] for offset in sorted(found) if found[offset].pid == parent]
    suppressions = Suppressions.published(diagnosis.path)
    if occasion == "stopped":  # It has printed or raised the earlier ones itself.
        errors = [finding for finding in own if finding.severity == "error"]
        shown = [finding for finding in errors[:-1] if finding.kind == "library-clash"] + errors[-1:]
        report, ending = suppressions.apply(report), f"the process {STOPPED}"
    else:
        report = suppressions.apply(Report(own))
        shown, ending = report.findings, f"process {parent} {OUTLIVED}"
        if occasion == "stopped-unread":
            ending += f"; it {STOPPED}"
        elif not shown:
            return

    def message(colour: bool) -> str:
        findings = "".join(f"{text.render_finding(finding, colour)}\n" for finding in shown)
        return findings + text.render_summary(report, colour, ending)

    print(message(text.wants_colour(sys.stderr)), end="", file=sys.stderr, flush=True)
    if jupyter_server:
        time.sleep(KERNEL_SECONDS)  # For that thread to send it to the notebook.
        with contextlib.suppress(OSError), open(jupyter_server, "a", encoding="utf-8") as stream:
            stream.write(message(colour=False))
