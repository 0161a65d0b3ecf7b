"""Runs `tensorsan repro` on each bug in some corpus folders, and checks each script with `tensorsan run`.

A folder holds files of cases, in the form of tests/support/cases.py.
"""

import argparse
import fnmatch
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.cases import read_cases  # noqa: E402

TENSORSAN = [sys.executable, "-B", "-m", "tensorsan"]
TARGET_SHARE = 0.8


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def as_program(case, folder):
    program = Path(folder, "program.py")
    search_path = [str(case.path.parent), str(TESTS)]
    module = case.path.stem
    program.write_text(
        f"import sys\nsys.path[:0] = {search_path}\nimport {module}\n{module}.{case.name}(fixed=False)\n"
    )
    return program


def measure(case, output):
    """(lines, bytes, seconds, CPU seconds), or why there is no verified script."""
    with tempfile.TemporaryDirectory() as folder:
        start, cpu = time.monotonic(), cpu_seconds()
        command = [*TENSORSAN, "repro", "-o", output, as_program(case, folder)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        times = time.monotonic() - start, cpu_seconds() - cpu
        if done.returncode:
            return done.stderr.strip().splitlines()[-1]
        script, report = output / "repro.py", Path(folder, "report.json")
        subprocess.run([*TENSORSAN, "run", "--json", report, script], cwd=folder, capture_output=True)
        found = [f["kind"] for f in json.loads(report.read_text())["findings"] if f["severity"] != "note"]
    if not found or found[0] not in [expected.kind for expected in case.expected]:
        return f"its script has {found[0] if found else 'no finding'}"
    code = [line for line in script.read_text().splitlines() if line.strip() and not line.startswith(("#", '"""'))]
    return len(code), script.stat().st_size, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", default="*", help="a glob on the cases' names")
    parser.add_argument("--output", type=Path, default=Path("build/repro"), help="where the scripts go")
    args = parser.parse_args()

    files = [path.resolve() for folder in args.folders for path in sorted(folder.glob("*.py"))]
    bugs = [case for path in files for case in read_cases(path) if case.takes_fixed]
    bugs = [case for case in bugs if fnmatch.fnmatch(case.name, args.only)]
    verified = []
    for case in bugs:
        result = measure(case, args.output.resolve() / case.name)
        if not isinstance(result, str):
            verified.append(result)
            result = "{:3} lines {:6} bytes {:5.1f} s {:5.1f} CPU s".format(*result)
        print(f"{case.name:42} {result}", flush=True)

    print(f"verified scripts: {len(verified)} of {len(bugs)}")
    if verified:
        medians = map(statistics.median, zip(*verified, strict=True))
        print("medians: {:g} lines, {:g} bytes, {:.1f} s, {:.1f} CPU s".format(*medians))
    return 0 if bugs and len(verified) >= TARGET_SHARE * len(bugs) else 1


if __name__ == "__main__":
    sys.exit(main())
