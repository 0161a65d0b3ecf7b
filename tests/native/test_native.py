"""The parts of the core that need no Python, against simple models and under the compiler's sanitizers."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "src/tensorsan/native"
PROGRAMS = {
    "arena": ["memory/*.c", "base/pages.c", "base/process.c"],
    "view": ["base/view.c", "base/pattern.c"],
}
FLAGS = ["-std=gnu11", "-O1", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing", "-pthread"]


@pytest.mark.parametrize(
    ("program", "sanitizer"), [("arena", "address,undefined"), ("arena", "thread"), ("view", "address,undefined")]
)
def test_against_a_model(tmp_path, program, sanitizer):
    sources = [HERE / f"{program}_model.c", *(path for name in PROGRAMS[program] for path in NATIVE.glob(name))]
    subprocess.run([sys.executable, HERE.parents[1] / "scripts/schema_header.py", tmp_path], check=True)
    sanitize = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    subprocess.run(
        ["cc", *FLAGS, *sanitize, f"-I{NATIVE}", f"-I{tmp_path}", *sources, "-o", tmp_path / program], check=True
    )
    # Older sanitizer runtimes cannot cope with today's address randomisation.
    fixed_addresses = ["setarch", platform.machine(), "-R"]
    prefix = fixed_addresses if subprocess.run([*fixed_addresses, "true"]).returncode == 0 else []
    done = subprocess.run([*prefix, tmp_path / program], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr
