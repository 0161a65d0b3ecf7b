"""Times `lint` on files of ten times the usual length and nesting, and on the Python of installed packages.

With names of packages as arguments, it reads only those. With `--growth`, it reads none.
"""

import gc
import importlib.metadata
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lint_shapes import DEEP, LONG, USUAL_LENGTH, USUAL_NESTING

from tensorsan.lint.files import check_file

NOT_PYTHON = ["*.h", "*.hpp", "*.cpp", "*.cu", "*.cuh"]
MOST_GROWTH = 2  # Of the time per word. It would be 1 in line with the size, and 10 with its square.


def seconds_per_word(file, code):
    """CPU time, the best of three. Indentation is not counted."""
    file.write_text(code)
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        check_file(file)
        times.append(time.process_time() - start)
    return min(times) / len(re.findall(r"\w+", code))


def growth():
    gc.set_threshold(200_000)  # As the command does.
    worst = 0
    with tempfile.TemporaryDirectory() as scratch:
        for what, shapes, usual in (("length", LONG, USUAL_LENGTH), ("nesting", DEEP, USUAL_NESTING)):
            ratios = []
            for name, shape in shapes.items():
                small, large = (seconds_per_word(Path(scratch, name), shape(size)) for size in (usual, 10 * usual))
                ratios.append(large / small)
                print(
                    f"{what:8}{name:20}{small * 1e6:6.1f} and {large * 1e6:6.1f} µs a word: {ratios[-1]:.2f}",
                    flush=True,
                )
            print(f"ten times the {what}: median {statistics.median(ratios):.2f}, at most {max(ratios):.2f}")
            worst = max(worst, *ratios)
    return worst <= MOST_GROWTH


def read(packages):
    installed = [importlib.metadata.distribution(name) for name in packages]
    folders = [Path(package.locate_file(package.name)) for package in installed]
    lines = sum(file.read_bytes().count(b"\n") for folder in folders for file in folder.rglob("*.py"))
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [sys.executable, "-m", "tensorsan", "lint", *folders, "--json", report]
        start = time.perf_counter()
        subprocess.run([*command, *(f"--exclude={glob}" for glob in NOT_PYTHON)])
        elapsed = time.perf_counter() - start
        findings = len(json.loads(report.read_text())["findings"])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(", ".join(f"{package.name} {package.version}" for package in installed))
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{lines:,} lines in {elapsed:.0f} s ({cpu:.0f} s of CPU, {usage.ru_maxrss >> 10} MiB)")
    print(f"{findings} findings, {findings / lines * 1e6:.1f} per million lines")


if __name__ == "__main__":
    names = sys.argv[1:]
    if names != ["--growth"]:
        read(names or ["torch", "transformers", "scipy", "numba"])
    sys.exit(names in ([], ["--growth"]) and not growth())
