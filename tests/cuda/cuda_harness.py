"""Runs programs that are not cases, on a GPU if there is one and on the simulator if not."""

import subprocess
from pathlib import Path

from support.harness import python_for
from support.programs import environment

HERE = Path(__file__).parent
CASES = HERE / "cases"


def python(*arguments, **variables):
    env = environment(OMP_NUM_THREADS="1", CASE_DEVICE="cuda", **variables)
    done = subprocess.run([*python_for("cuda"), "-B", *arguments], capture_output=True, text=True, timeout=900, env=env)
    assert "cudasim: skipped" not in done.stderr
    return done
