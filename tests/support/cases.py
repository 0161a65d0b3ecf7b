"""Many small programs for the price of one `import torch`: each case is a function that runs in a forked child.

| Decorator | The function | Its run |
|---|---|---|
| `@faulty(kind, says, also=kinds)` | takes `fixed` | is named at a `# CULPRIT` line, and has no other fault |
| `@noted(kind, says)` | may take `fixed` | finishes, with only notes, one of them at such a line |
| `@legal` | takes nothing | finishes, with no finding at all. So does every fixed run. |

`@unchecked(says)` beside one of these asks for an entry under `unchecked`. Runs that finish may assert their results.
"""

import ast
import json
import os
import re
import runpy
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

CASE_SECONDS = 120


def faulty(kind, says="", also=(), severity=None):
    return lambda function: function


def noted(kind, says=""):
    return lambda function: function


def legal(function):
    return function


def unchecked(says):
    return lambda function: function


@dataclass
class Case:
    name: str
    culprit_lines: set
    runs: tuple  # The values of `fixed`. A case that does not take it counts as fixed if it is legal.
    kind: str | None = None
    says: str = ""
    also: tuple = ()
    severity: str | None = None  # If it is not the kind's usual one.
    is_note: bool = False
    gap: str | None = None


class Outcome(tuple):
    """A run's exit code and its findings. `unchecked` has a line for each thing that it did not check."""

    unchecked = ()


def read_cases(path):
    source = Path(path).read_text()
    marked = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# CULPRIT")}
    for node in ast.parse(source).body:
        marks = {ast.unparse(getattr(mark, "func", mark)): mark for mark in getattr(node, "decorator_list", [])}
        if not marks.keys() & {"faulty", "noted", "legal"}:
            continue
        own = {line for line in marked if node.lineno <= line <= node.end_lineno}
        runs = (False, True) if node.args.args else ("legal" in marks,)
        mark = marks.get("faulty") or marks.get("noted")
        args = map(ast.literal_eval, mark.args if mark else [])
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in (mark.keywords if mark else [])}
        gap = ast.literal_eval(marks["unchecked"].args[0]) if "unchecked" in marks else None
        yield Case(node.name, own, runs, *args, **kwargs, is_note="noted" in marks, gap=gap)


def run_cases(path, modes=(), environment=None):
    """The `Outcome` of each (name, fixed). `TENSORSAN_CASES`, a regular expression, picks cases by name."""
    from tensorsan.diagnose.diagnosis import Diagnosis
    from tensorsan.finding import merge
    from tensorsan.log import Log
    from tensorsan.options import Options
    from tensorsan.runner.command import program_environment

    log = Log()
    env = {**program_environment(log.path, Options().with_choices(dict.fromkeys(modes, True))), **(environment or {})}
    env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[1])
    done = subprocess.run([sys.executable, "-m", "support.cases", path], env=env, stdout=subprocess.PIPE, check=True)
    diagnosis = Diagnosis(log.path)
    findings = diagnosis.by_offset(is_final=True)
    outcomes = {}
    for name, fixed, code, start, end in map(json.loads, done.stdout.splitlines()):
        own = [event for offset, event in diagnosis.events.items() if start <= offset < end and event["count"]]
        gaps = [event for event in own if event["type"] == "unchecked"]
        failures = [event["why"] for event in gaps if "tensorsan's" in event["what"]]
        assert not failures, (name, failures)
        outcome = Outcome((code, merge(finding for offset, finding in findings.items() if start <= offset < end)))
        outcome.unchecked = [f"{event['what']}: {event['why']}" for event in gaps]
        outcomes[name, fixed] = outcome
    return outcomes


def judge(case, outcomes, stops=True):
    """Asserts that a case's runs came out as its decorators say."""
    from tensorsan.kinds import KINDS

    if True in case.runs:
        assert outcomes[case.name, True] == (0, []), outcomes[case.name, True]
    if case.gap:
        gaps = outcomes[case.name, case.runs[0]].unchecked
        assert any(case.gap in gap for gap in gaps), gaps
    if not case.kind:
        return
    code, findings = outcomes[case.name, False]
    serious = [finding for finding in findings if finding.severity != "note"]
    assert not (case.is_note and serious), serious
    assert findings if case.is_note else serious, ("missed", code, findings, outcomes[case.name, False].unchecked)
    first, *others = serious or findings
    assert first.kind == case.kind, first
    assert case.is_note or first.severity == (case.severity or KINDS[case.kind].severity), first
    assert first.culprit.line in case.culprit_lines, first
    assert case.says in first.message, first
    assert first.help
    for other in others:
        assert other.kind in case.also or (other.kind == case.kind and other.culprit.line in case.culprit_lines), other
    is_error = any(finding.severity == "error" for finding in serious)
    assert code == (66 if is_error and stops else 0)


def _main(path):
    from tensorsan.watch import _core, start

    functions = runpy.run_path(path)
    for case in read_cases(path):
        for fixed in case.runs if re.search(os.environ.get("TENSORSAN_CASES", ""), case.name) else ():
            before = os.stat(start.log_path()).st_size
            if (child := os.fork()) == 0:
                __import__("signal").alarm(CASE_SECONDS)
                os.dup2(2, 1)
                try:
                    functions[case.name](*([fixed] if len(case.runs) == 2 else []))
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                _core.finish()
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            print(json.dumps([case.name, fixed, code, before, os.stat(start.log_path()).st_size]), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1])
