"""The lock around stand-in storages is held too briefly for a program to fork inside it on purpose."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_a_forked_child_does_not_wait_for_the_lock(tmp_path):
    flags = [
        "-O1",
        "-D_GNU_SOURCE",
        "-pthread",
        "-ffunction-sections",
        "-no-pie",
        "-Wl,--unresolved-symbols=ignore-all",
    ]
    subprocess.run([sys.executable, HERE.parents[1] / "scripts/schema_header.py", tmp_path], check=True)
    native = HERE.parents[1] / "src/tensorsan/native"
    subprocess.run(
        [
            "cc",
            *flags,
            f"-I{native}",
            f"-I{tmp_path}",
            HERE / "stand_in_fork.c",
            native / "base/process.c",
            native / "context/threads.c",
            native / "detect/detector.c",
            "-o",
            tmp_path / "fork",
        ],
        check=True,
    )
    assert subprocess.run([tmp_path / "fork"]).returncode == 0
