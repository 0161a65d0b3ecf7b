"""Runs programs on a GPU if there is one, and on the simulator if not."""

import ast
import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCENARIOS = HERE / "scenarios"
SIMULATOR = HERE.parent / "cudasim" / "run"


@functools.cache
def real_gpus():
    if not Path("/dev/nvidiactl").exists():
        return 0
    return int(subprocess.check_output([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]))


def needs_two_gpus():
    if real_gpus() == 1:
        pytest.skip("needs two GPUs")


def python(*arguments, env=None, cwd=None):
    launcher = [] if real_gpus() else [SIMULATOR]
    command = [*launcher, sys.executable, "-B", *arguments]
    env = {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})}
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, env=env, cwd=cwd)
    assert "cudasim: skipped" not in done.stderr
    return done


@functools.cache
def build_scenarios():
    done = python(SCENARIOS / "kit.py")
    assert done.returncode == 0, done.stderr


def scenarios_in(script):
    """Its functions of no arguments, with the kinds that `@expect` gives each."""
    functions = [node for node in ast.parse(script.read_text()).body if isinstance(node, ast.FunctionDef)]
    return {
        f.name: [kind.value for mark in f.decorator_list for kind in mark.args] for f in functions if not f.args.args
    }


@dataclass
class Outcome:
    pid: int
    code: int
    stdout: str
    stderr: str
    findings: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    unchecked: list = field(default_factory=list)  # Of the whole batch.


def run_each(jobs, options=None, env=None):
    """`jobs` maps names to command lines. With `options` they run under tensorsan."""
    if any(Path(job[0]).parent == SCENARIOS for job in jobs.values()):
        build_scenarios()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        watcher = [] if options is None else ["-m", "tensorsan", "run", "--json", report, *options]
        lines = [json.dumps([str(word) for word in job]) for job in jobs.values()]
        done = python(*watcher, HERE / "programs" / "fork_each.py", folder, *lines, env=env)
        outcomes = [Outcome(**json.loads(line)) for line in done.stdout.splitlines()]
        assert len(outcomes) == len(jobs), done.stderr
        results = json.loads(report.read_text()) if watcher else {"findings": [], "unchecked": []}
    for outcome in outcomes:
        outcome.findings = [f for f in results["findings"] if f["pid"] == outcome.pid and f["severity"] != "note"]
        outcome.notes = [f for f in results["findings"] if f["pid"] == outcome.pid and f["severity"] == "note"]
        outcome.unchecked = results["unchecked"]
    return dict(zip(jobs, outcomes, strict=True))


def assert_named(outcome, kinds, script):
    assert "cudasim: skipped" not in outcome.stderr
    assert outcome.findings or outcome.notes, outcome.stderr
    first = (outcome.findings or outcome.notes)[0]
    assert first["kind"] + ":note" * (first["severity"] == "note") in kinds, first
    assert Path(first["culprit"]["file"]) == script
    assert first["culprit"]["source"].endswith("# CULPRIT"), first["message"]


def assert_clean(watched, plain):
    assert "cudasim: skipped" not in plain.stderr + watched.stderr
    assert plain.code == 0, plain.stderr
    assert [finding["message"] for finding in watched.findings] == []
    assert (watched.code, watched.stdout) == (0, plain.stdout), watched.stderr
