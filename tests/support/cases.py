"""Many small programs for the price of one `import torch`: each case is a function that runs in a forked child.

`@faulty("kind")` takes `fixed`, and must be named at a line that ends in `# CULPRIT` unless it is fixed.
`@legal` must be clean. Both kinds of correct run must also finish, so they may assert their results.
"""

import ast
import json
import os
import runpy
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

CASE_SECONDS = 120


def faulty(kind, says=""):
    return lambda function: function


def legal(function):
    return function


@dataclass
class Case:
    name: str
    kind: str | None
    says: str
    culprit_lines: set


def read_cases(path):
    source = Path(path).read_text()
    marked = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# CULPRIT")}
    for node in ast.parse(source).body:
        for decorator in getattr(node, "decorator_list", []):
            if ast.unparse(decorator).startswith(("faulty(", "legal")):
                kind, says, *_ = [*(argument.value for argument in getattr(decorator, "args", [])), "", ""]
                own = {line for line in marked if node.lineno <= line <= node.end_lineno}
                yield Case(node.name, kind or None, says, own)


def run_cases(path, modes=(), environment=None):
    """For each (name, fixed): its exit code and its findings."""
    from tensorsan.checks.diagnose import diagnose
    from tensorsan.events import Log, read_log
    from tensorsan.runner.command import program_environment

    log = Log()
    env = {**program_environment(log.path, set(modes)), **(environment or {})}
    env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[1])
    done = subprocess.run([sys.executable, "-m", "support.cases", path], env=env, stdout=subprocess.PIPE, check=True)
    events = read_log(log.path)[0]
    outcomes = {}
    for name, fixed, code, start, end in map(json.loads, done.stdout.splitlines()):
        own = [event for offset, event in events.items() if start <= offset < end and event["count"]]
        failures = [event["why"] for event in own if event["type"] == "unchecked" and "tensorsan's" in event["what"]]
        assert not failures, (name, failures)
        outcomes[name, fixed] = code, [finding for finding in map(diagnose, own) if finding]
    return outcomes


def _main(path):
    from tensorsan.watch import _core, start

    functions = runpy.run_path(path)
    for case in read_cases(path):
        for fixed in (False, True) if case.kind else (True,):
            before = os.stat(start.log_path()).st_size
            if (child := os.fork()) == 0:
                __import__("signal").alarm(CASE_SECONDS)
                os.dup2(2, 1)
                try:
                    functions[case.name](*([fixed] if case.kind else []))
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                _core.finish()
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            print(json.dumps([case.name, fixed, code, before, os.stat(start.log_path()).st_size]), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1])
