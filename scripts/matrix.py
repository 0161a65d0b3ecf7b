"""Runs `selftest` and the quick tests on other versions of Python and torch.

Each environment takes several gigabytes, so they are made one at a time and deleted after use.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAIRS = ["3.10:2.6.0", "3.13:2.9.1", "3.11:2.14.1"]
QUICK_TESTS = ["tests/kinds", "tests/views", "tests/report", "tests/installed/test_pytest.py"]
IGNORED_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
NOT_SOURCE = shutil.ignore_patterns(".venv*", ".git", ".*_cache", "__pycache__", "*.egg-info", "*.so", "build", "dist")


def find_python(version):
    """From pyenv, whose stand-ins on PATH do not run, or else from PATH."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return max(pyenv.glob(f"versions/{version}.*/bin/python"), default=None) or shutil.which(f"python{version}")


def try_pair(version, torch, tests, folder):
    """Returns what failed, or nothing."""
    base = find_python(version)
    if not base:
        return f"Python {version} was not found"
    source = shutil.copytree(ROOT, folder / "source", ignore=NOT_SOURCE)
    python = folder / "env/bin/python"
    variables = {name: value for name, value in os.environ.items() if name not in IGNORED_VARIABLES}
    install = [python, "-m", "pip", "install", "-q", "--no-cache-dir", "--no-compile", f"torch=={torch}", ".[dev]"]

    def fails(*command):
        return subprocess.run(command, cwd=source, env=variables).returncode != 0

    if fails(base, "-m", "venv", folder / "env") or fails(*install):
        return "the installation failed"
    steps = {"selftest": ["tensorsan", "selftest"], "the tests": ["pytest", "-q", "--tb=short", *tests]}
    return " and ".join(f"{name} failed" for name, words in steps.items() if fails(python, "-m", *words))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="PYTHON:TORCH", help=f"default: {' '.join(PAIRS)}")
    parser.add_argument("--tests", nargs="+", default=QUICK_TESTS, metavar="PATH")
    args = parser.parse_args()
    failures = {}
    for pair in args.pairs:
        version, _, torch = pair.partition(":")
        title = f"Python {version}, torch {torch}"
        print(f"== {title}", flush=True)
        with tempfile.TemporaryDirectory(prefix="tensorsan-matrix-") as folder:
            failures[title] = try_pair(version, torch, args.tests, Path(folder))
    for title, failure in failures.items():
        print(f"{title}: {failure or 'passed'}")
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
