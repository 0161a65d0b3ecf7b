"""Times `lint` on the Python of installed packages, and counts its findings per million lines."""

import importlib.metadata
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NOT_PYTHON = ["*.h", "*.hpp", "*.cpp", "*.cu", "*.cuh"]


def main(packages):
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
    main(sys.argv[1:] or ["torch", "transformers"])
