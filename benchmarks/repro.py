"""Runs `tensorsan repro` on each bug in some corpus folders, and checks each script with `tensorsan run`.

A folder holds cases/*.py, each with `EXPECT` (its kinds) and `NEEDS` (its packages).
"""

import argparse
import ast
import importlib.metadata
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TENSORSAN = [sys.executable, "-B", "-m", "tensorsan"]
TARGET_SHARE = 0.8


def declared(case):
    assignments = [node for node in ast.parse(case.read_text()).body if isinstance(node, ast.Assign)]
    named = {getattr(node.targets[0], "id", ""): node.value for node in assignments}
    return [ast.literal_eval(named[name]) for name in ("EXPECT", "NEEDS")]


def is_installed(package):
    return any(importlib.metadata.distributions(name=package))


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(case, kinds, output):
    """(lines, bytes, seconds, CPU seconds), or why there is no verified script."""
    with tempfile.TemporaryDirectory() as folder:
        start, cpu = time.monotonic(), cpu_seconds()
        done = subprocess.run([*TENSORSAN, "repro", "-o", output, case], cwd=folder, capture_output=True, text=True)
        times = time.monotonic() - start, cpu_seconds() - cpu
        if done.returncode:
            return done.stderr.strip().splitlines()[-1]
        script, report = output / "repro.py", Path(folder, "report.json")
        subprocess.run([*TENSORSAN, "run", "--json", report, script], cwd=folder, capture_output=True)
        found = [f["kind"] for f in json.loads(report.read_text())["findings"] if f["severity"] != "note"]
    if not found or found[0] not in kinds:
        return f"its script has {found[0] if found else 'no finding'}"
    code = [line for line in script.read_text().splitlines() if line.strip() and not line.startswith(("#", '"""'))]
    return len(code), script.stat().st_size, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", default="*", help="a glob on the cases' names")
    parser.add_argument("--output", type=Path, default=Path("build/repro"), help="where the scripts go")
    args = parser.parse_args()

    verified, bugs = [], 0
    for case in [case.resolve() for folder in args.folders for case in sorted(folder.glob(f"cases/{args.only}.py"))]:
        kinds, needs = ([], []) if case.name.startswith("_") else declared(case)
        if not kinds:
            continue
        if missing := [package for package in needs if not is_installed(package)]:
            print(f"{case.stem:42} skipped: needs {', '.join(missing)}", flush=True)
            continue
        bugs += 1
        result = measure(case, kinds, args.output.resolve() / case.stem)
        if not isinstance(result, str):
            verified.append(result)
            result = "{:3} lines {:6} bytes {:5.1f} s {:5.1f} CPU s".format(*result)
        print(f"{case.stem:42} {result}", flush=True)

    print(f"verified scripts: {len(verified)} of {bugs}")
    if verified:
        medians = map(statistics.median, zip(*verified, strict=True))
        print("medians: {:g} lines, {:g} bytes, {:.1f} s, {:.1f} CPU s".format(*medians))
    return 0 if bugs and len(verified) >= TARGET_SHARE * bugs else 1


if __name__ == "__main__":
    sys.exit(main())
