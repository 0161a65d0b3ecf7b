"""Runs three faulty programs, plainly and under tensorsan. Exits with 0 if tensorsan named the line in all three."""

import ast
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
STORIES = [
    ("index_backward.py", "out-of-bounds-write", "lib.render_background("),
    ("negative_size.py", "bad-metadata", "torch.ops.demo.where_true("),
    ("same_data_ptr.py", "use-after-free", "lib.launch_subtract("),
]


def show_plain(script):
    done = subprocess.run([sys.executable, script], cwd=HERE, capture_output=True, text=True, check=False)
    errors = done.stderr.splitlines()
    blamed = [line.strip() for line in errors if script in line][-1:]
    ending = [f"killed by {signal.Signals(-done.returncode).name}"] if done.returncode < 0 else []
    print(f"$ python {script}", *done.stdout.splitlines(), *blamed, *errors[-1:], *ending, sep="\n")


def is_named(script, kind, call):
    print(f"\n$ tensorsan run {script}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "tensorsan", "run", "--json", report, script]
        code = subprocess.run(command, cwd=HERE, stderr=subprocess.STDOUT, check=False).returncode
        findings = json.loads(report.read_text())["findings"]
    return code == 66 and findings[0]["kind"] == kind and call in findings[0]["culprit"]["source"]


def main():
    print("Compiling the kernels...", flush=True)
    subprocess.run([sys.executable, "kernels.py"], cwd=HERE, check=True)
    named = 0
    for script, kind, call in STORIES:
        print(f"\n=== {ast.get_docstring(ast.parse((HERE / script).read_text()))}\n")
        show_plain(script)
        named += is_named(script, kind, call)
    print(f"\ntensorsan named {named} of {len(STORIES)} faults at the line that caused them.")
    return 0 if named == len(STORIES) else 1


if __name__ == "__main__":
    sys.exit(main())
