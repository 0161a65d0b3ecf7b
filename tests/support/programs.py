"""Runs `tensorsan run` as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

TENSORSAN = [sys.executable, "-m", "tensorsan"]
TESTS = str(Path(__file__).parents[1])
TIMEOUT = 300

# A program that is stopped for an error on its last line, and needs no torch.
NULL_READ = "import ctypes\nctypes.string_at(8, 1)\n"
OVERRUN = """\
import ctypes, torch
x = torch.zeros(10)
ctypes.memset(x.data_ptr(), 1, 44)
"""


@dataclass
class Run:
    code: int
    out: str
    err: str
    report: dict | None

    @property
    def places(self):
        return [(finding["kind"], finding["culprit"]["line"]) for finding in self.report["findings"]]

    @property
    def unchecked(self):
        return " | ".join(f"{entry['what']}: {entry['why']}" for entry in self.report["unchecked"])


def environment(**extra):
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), TESTS])), **extra}


def write(folder, source, name="program.py"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def execute(command, folder, stdin="", **extra):
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": TIMEOUT}
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment(**extra), input=stdin, **options)
    return Run(done.returncode, done.stdout, done.stderr, None)


def plain(folder, *words, **extra):
    return execute([sys.executable, *words], folder, **extra)


def sanitized(folder, *words, **extra):
    report = Path(folder, "report.json")
    report.unlink(missing_ok=True)
    run = execute([*TENSORSAN, "run", "--json", report, *words], folder, **extra)
    run.report = json.loads(report.read_text()) if report.exists() else None
    return run
