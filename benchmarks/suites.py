"""Runs other projects' test suites plainly and under tensorsan, and compares them.

    python benchmarks/suites.py [PATTERN]

PATTERN picks suites by name. Their files, environments, logs and reports go into build/suites, which takes about 20 GB.
The exit code is 1 if a test's outcome differs from the plain run's. Findings are listed for you to judge: some suites
do the wrong thing on purpose.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from outside_suites.catalog import ENVIRONMENTS, SUITES, Suite
from outside_suites.sources import fetch

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/suites"
MODES = {"plain": None, "default": [], "nan-leaks": ["--nan", "--leaks"], "light": ["--light"]}
MOST_PROCESSES = 10
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONPATH": str(ROOT / "benchmarks/outside_suites"),
}


@dataclass
class Result:
    outcomes: dict[str, str]
    seconds: float
    findings: list[dict]
    unchecked: list[dict]

    @classmethod
    def read(cls, folder: Path) -> Result:
        entries = {entry[0]: entry for entry in map(json.loads, (folder / "journal").read_text().splitlines())}
        outcomes = {test: outcome for test, outcome, _ in entries.values()}
        given_up = sum(seconds for _, outcome, seconds in entries.values() if outcome == "slow")
        reports = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        findings, unchecked = ([x for report in reports for x in report[key]] for key in ("findings", "unchecked"))
        return cls(outcomes, float((folder / "seconds").read_text()) - given_up, findings, unchecked)


def install(environment: str) -> None:
    if not (BUILD / environment).exists():
        subprocess.run([sys.executable, "-m", "venv", BUILD / environment], check=True)
    pip = [BUILD / environment / "bin/python", "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, *ENVIRONMENTS[environment].split(), ROOT], check=True)


def run(suite: Suite, mode: str, is_whole: bool, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    plain = {} if mode == "plain" else Result.read(folder.with_name("plain")).outcomes
    (folder / "journal").write_text("".join(json.dumps([x, "slow", 0]) + "\n" for x in plain if plain[x] == "slow"))
    share, limit = (1, 0) if is_whole else (suite.share, suite.limit if mode == "plain" else 0)
    source = BUILD / "sources" / suite.package.name
    programs = BUILD / suite.package.environment / "bin"
    paths = [path for pattern in suite.paths.split() for path in sorted(source.glob(pattern))]
    # Not `-m pytest`: that would import the package from its unbuilt source.
    tests = [ROOT / "benchmarks/outside_suites/run_pytest.py", "-p", "suite_plugin", "-p", "no:cacheprovider", "-q"]
    tests += ["--timeout=120", "--tb=line", "--continue-on-collection-errors", "-k", suite.select, *paths]
    tests += suite.package.options
    environment = os.environ | SETTINGS | {"SUITE_SHARE": str(share), "SUITE_LIMIT": str(limit)}
    environment |= {"SUITE_JOURNAL": str(folder / "journal")}
    if suite.package.code:
        environment["PYTHONPATH"] += f":{source / suite.package.code}"
    environment |= {"PATH": f"{programs}:{os.environ['PATH']}", "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    seconds = 0.0
    with (folder / "log").open("w") as log:
        for attempt in range(MOST_PROCESSES):
            command = [programs / "python"]
            if (options := MODES[mode]) is not None:
                command += ["-m", "tensorsan", "run", "--keep-going", *options, "--json", folder / f"{attempt}.json"]
            (folder / "ended").unlink(missing_ok=True)
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([*command, *tests], cwd=source, env=environment, **streams)
            usage = os.wait4(process.pid, 0)[2]
            seconds += usage.ru_utime + usage.ru_stime
            if (folder / "ended").exists():
                break
    (folder / "seconds").write_text(str(seconds))


def compare(suite: Suite, results: dict[str, Result]) -> bool:
    plain = results["plain"]
    counts = Counter(plain.outcomes.values())
    print(f"{suite.name}: {', '.join(f'{n} {outcome}' for outcome, n in counts.most_common())}; {plain.seconds:.0f} s")
    same = counts["passed"] > 0
    for mode, result in results.items():
        if result is plain:
            continue
        tests = sorted(plain.outcomes.keys() | result.outcomes.keys())
        changed = [test for test in tests if plain.outcomes.get(test) != result.outcomes.get(test)]
        same &= not changed
        severities = Counter(finding["severity"] for finding in result.findings)
        print(
            f"  {mode}: {result.seconds / plain.seconds:.2f} times plain, {len(changed)} changed outcomes,",
            *(f"{severities[severity]} {severity}s," for severity in ("error", "warning", "note")),
            f"{len(result.unchecked)} unchecked",
        )
        for test in changed[:5]:
            print(f"    {test}: {plain.outcomes.get(test)}, then {result.outcomes.get(test)}")
        for kind, count in Counter(f"{x['severity']}[{x['kind']}]" for x in result.findings).items():
            print(f"    {count} {kind}")
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["plain", "default", "nan-leaks"])
    parser.add_argument("--all", action="store_true", help="run every test, also the slow ones, and not a seeded share")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-install", action="store_true", help="use the environments as they are")
    parser.add_argument("--resume", action="store_true", help="keep the results of runs that have ended")
    parser.add_argument("--results", type=Path, default=BUILD / "results", help="the folder for logs and reports")
    arguments = parser.parse_args()
    suites = [suite for suite in SUITES if re.search(arguments.pattern, suite.name)]
    if not suites:
        parser.error(f"no suite matches; they are {', '.join(suite.name for suite in SUITES)}")
    for package in {suite.package for suite in suites}:
        fetch(package.source, BUILD / "sources" / package.name)
    (BUILD / "sources/pytest.ini").touch()  # A suite with no settings of its own would get tensorsan's.
    if not arguments.no_install:
        for environment in {suite.package.environment for suite in suites}:
            install(environment)
    modes = dict.fromkeys(["plain", *arguments.modes])

    def measure(suite: Suite) -> dict[str, Result]:
        """One mode after the other, because some suites write into their own folders."""
        folders = {mode: arguments.results.resolve() / suite.name / mode for mode in modes}
        if not arguments.no_install:  # Collect the tests once, or the plain run would pay for compiling them.
            run(replace(suite, share=0), "plain", False, folders["plain"].with_name("warm-up"))
        for mode, folder in folders.items():
            if not (arguments.resume and (folder / "seconds").exists()):
                run(suite, mode, arguments.all, folder)
        return {mode: Result.read(folder) for mode, folder in folders.items()}

    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = [compare(suite, results) for suite, results in zip(suites, pool.map(measure, suites), strict=True)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
