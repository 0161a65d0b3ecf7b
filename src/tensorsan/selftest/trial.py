"""Runs the planted bugs and their fixed twins under `tensorsan run`, and judges the reports."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Literal

from tensorsan.errors import UsageError
from tensorsan.finding import KINDS, Finding, Report, Unchecked
from tensorsan.report.json_format import read_report

# `doctor` finds these in library files. No program plants them.
_LIBRARY_KINDS = {"library-clash", "wrong-torch-build", "missing-gpu-code"}
_ONLY_CPU = {"dtype-mismatch"}
_ONLY_CUDA = {"wrong-device", "wrong-stream", "launch-error"}
_EXACT_ON_CUDA = "out-of-bounds-read"
_TIME_LIMIT_SECONDS = 600
_RUNS_AT_ONCE = 4

Verdict = Literal["caught", "missed", "false alarm", "skipped"]


@dataclass(frozen=True)
class Machine:
    versions: dict[str, str]
    devices: dict[str, str]  # With their product names.


@dataclass(frozen=True)
class Result:
    device: str
    kind: str
    verdict: Verdict
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict in ("missed", "false alarm")


@dataclass
class Run:
    """One `tensorsan run` of some plants."""

    report: Report = field(default_factory=Report)
    outcomes: dict[str, dict[str, str]] = field(default_factory=dict)  # Of the plants that ran to their end.
    trouble: str = ""

    def first_finding(self, kind: str) -> Finding | None:
        for finding in self.report.findings:
            functions = [frame.function for frame in (finding.culprit, *finding.callers) if frame]
            if finding.severity != "note" and kind.replace("-", "_") in functions:
                return finding
        return None


def kinds_for(device: str) -> list[str]:
    left_out = _LIBRARY_KINDS | (_ONLY_CUDA if device == "cpu" else _ONLY_CPU)
    return [kind for kind in KINDS if kind not in left_out]


def describe_machine() -> Machine:
    with tempfile.TemporaryDirectory() as empty:  # `-m` would import from the user's folder.
        command = [sys.executable, "-m", "tensorsan.selftest.machine"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=empty)
    if done.returncode:
        raise UsageError(f"selftest needs a working torch in {sys.executable}: {_last_line(done.stderr)}")
    return Machine(**json.loads(_last_line(done.stdout)))


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _plants_source() -> str:
    return (resources.files(__package__) / "plants.py").read_text()


def _run(device: str, variant: str, kinds: Sequence[str], options: Sequence[str]) -> Run:
    with tempfile.TemporaryDirectory(prefix="selftest-") as folder:
        script, report = Path(folder, "plants.py"), Path(folder, "report.json")
        script.write_text(_plants_source())
        command = [sys.executable, "-m", "tensorsan", "run", "--keep-going", "--json", "report.json", *options]
        with subprocess.Popen(
            [*command, str(script), device, variant, *kinds],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            cwd=folder,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=_TIME_LIMIT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return Run(trouble=f"no end after {_TIME_LIMIT_SECONDS} seconds")
        if not report.exists():
            return Run(trouble=_last_line(errors))
        outcomes = [json.loads(line) for line in output.splitlines() if line.startswith('{"kind"')]
        return Run(read_report(str(report)), {outcome["kind"]: outcome for outcome in outcomes})


def judge(device: str, kind: str, faulty: Run, fixed: Run) -> Result:
    """Caught means that the bug got its kind and its line, and that its fixed twin ran to the end in silence."""
    outcome = faulty.outcomes.get(kind, {})
    if "skipped" in outcome:
        return Result(device, kind, "skipped", outcome["skipped"])
    if alarm := fixed.first_finding(kind):
        return Result(device, kind, "false alarm", f"the fixed twin got {alarm.kind}")
    finding = faulty.first_finding(kind)
    if not finding or not finding.culprit:
        return Result(device, kind, "missed", faulty.trouble or outcome.get("error", "nothing was reported"))
    if finding.kind != kind:
        return Result(device, kind, "missed", f"reported as {finding.kind}")
    if not _plants_source().splitlines()[finding.culprit.line - 1].endswith("# culprit"):
        return Result(device, kind, "missed", "reported at another line")
    twin = fixed.outcomes.get(kind, {"error": fixed.trouble or "it was stopped"})
    if "error" in twin:
        return Result(device, kind, "false alarm", f"the fixed twin failed: {twin['error']}")
    return Result(device, kind, "caught")


def try_device(device: str) -> tuple[list[Result], list[Unchecked]]:
    """The results, and what a run with the default options left unchecked."""
    kinds = kinds_for(device)
    exact = [_EXACT_ON_CUDA] if device != "cpu" else []
    groups = [([kind for kind in kinds if kind not in exact], []), (exact, ["--exact"])]
    with ThreadPoolExecutor(min(_RUNS_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        started = [
            (group, [pool.submit(_run, device, variant, group, options) for variant in ("faulty", "fixed")])
            for group, options in groups
            if group
        ]
    runs = {kind: [future.result() for future in pair] for group, pair in started for kind in group}
    return [judge(device, kind, *runs[kind]) for kind in kinds], runs[kinds[0]][1].report.unchecked
