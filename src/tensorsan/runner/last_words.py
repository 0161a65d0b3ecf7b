"""Prints the findings of a process that used `enable()` and cannot go on. That process waits for this one."""

from __future__ import annotations

import contextlib
import os
import sys
import time

from tensorsan.checks.diagnose import Diagnosis
from tensorsan.errors import EXIT_FINDINGS
from tensorsan.report import text

KERNEL_SECONDS = 1.0


def command(log: str) -> list[str]:
    """For the process that may need it."""
    # A Jupyter kernel's standard error is a pipe that one of its own threads reads, and that may never run again.
    server = getattr(sys.stderr, "_original_stdstream_copy", None)
    return [sys.executable, "-m", __name__, log, *([f"/proc/{os.getpid()}/fd/{server}"] if server else [])]


def main(log: str, jupyter_server: str | None = None) -> None:
    report = Diagnosis(log).report()
    errors = [finding for finding in report.findings if finding.severity == "error" and finding.pid == os.getppid()]
    causes = [finding for finding in errors[:-1] if finding.kind == "library-clash"]

    def message(colour: bool) -> str:
        findings = "".join(f"{text.render_finding(finding, colour)}\n" for finding in causes + errors[-1:])
        return findings + text.render_summary(
            report, colour, f"the process could not go on (exit code {EXIT_FINDINGS})"
        )

    print(message(text.wants_colour(sys.stderr)), end="", file=sys.stderr, flush=True)
    if jupyter_server:
        time.sleep(KERNEL_SECONDS)  # For that thread to send it to the notebook.
        with contextlib.suppress(OSError), open(jupyter_server, "a", encoding="utf-8") as stream:
            stream.write(message(colour=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
