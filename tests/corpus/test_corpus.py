"""Whole programs through the real command: each planted bug is named at its line, and each correct one is untouched."""

import ast
import fcntl
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import programs

CASES = sorted(path for path in Path(__file__).with_name("cases").glob("*.py") if not path.name.startswith("_"))


def expected_kinds(case):
    assignments = [node for node in ast.parse(case.read_text()).body if isinstance(node, ast.Assign)]
    return next(ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == "EXPECT")


@pytest.fixture(scope="module", autouse=True)
def kernels():
    builder = Path(__file__).with_name("cases") / "_native.py"
    with builder.open() as lock:  # One worker compiles, and the other waits for it.
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([sys.executable, builder], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("case", [case for case in CASES if expected_kinds(case)], ids=lambda case: case.stem)
def test_bug_is_named(case, tmp_path):
    run = programs.sanitized(tmp_path, case)
    first = next(finding for finding in run.report["findings"] if finding["severity"] != "note")
    assert first["kind"] in expected_kinds(case), json.dumps(first)
    assert first["culprit"]["file"] == str(case)
    assert first["culprit"]["source"].endswith("# CULPRIT")
    assert run.code == 66


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_correct_program_is_clean(case, tmp_path):
    """Each asserts its own results."""
    run = programs.sanitized(tmp_path, case, "--fixed")
    assert (run.code, [finding for finding in run.report["findings"] if finding["severity"] != "note"]) == (0, [])
    assert "tensorsan's" not in run.unchecked
