"""The lock around stand-in storages is held too briefly for a program to fork inside it on purpose."""

import subprocess
from pathlib import Path

from support.build import PYTHON_HEADERS

HERE = Path(__file__).parent


def test_a_forked_child_does_not_wait_for_the_lock(tmp_path):
    flags = ["-O1", "-D_GNU_SOURCE", "-pthread", "-ffunction-sections", "-Wl,--gc-sections", PYTHON_HEADERS]
    native = HERE.parents[1] / "src/tensorsan/native"
    subprocess.run(["cc", *flags, f"-I{native}", HERE / "stand_in_fork.c", native / "base/process.c", native / "detect/detector.c", "-o", tmp_path / "fork"], check=True)
    assert subprocess.run([tmp_path / "fork"]).returncode == 0
