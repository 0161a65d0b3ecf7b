"""The one form of a test case: a function whose decorators say all that `tensorsan run` reports about it.

| Decorator | Says |
|---|---|
| `@faulty(kind, says)` | There is this error or warning. The function takes `fixed`, and is then silent. |
| `@noted(kind, says)` | There is this note. A function that does not take `fixed` is a correct program. |
| `@may_note(kind, says)` | Any of its runs may have this note too, depending on how threads or streams interleave. |
| `@legal` | There is no finding at all. |
| `@unchecked(says)`, `@checked(says)` | An entry under `unchecked` has these words, or none has. |
| `@alone` | It needs a `tensorsan run` of its own. |
| `@setups(*names)` | It runs in these of `harness.SETUPS`, in place of its file's `SETUPS` or the default. |

A case has one decorator for each finding, in the order of their lines, and each such line ends in `# CULPRIT`. `says`
is in the message, with `...` for any text. Further strings are anywhere in the finding, as in a note or a label.

A file's `DEVICES` says where its cases run, if not on the CPU alone. `on="cuda"` and `# CULPRIT on light exact` hold
only on the named devices or setups.

A correct run may assert its results, and what it returns must be the same without tensorsan.
"""

import ast
import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from tensorsan.kinds import KINDS

DEVICE = os.environ.get("CASE_DEVICE", "cpu")  # For a running case.
SKIPPED = 77  # The exit code of a case that this machine cannot run.


@dataclass(frozen=True)
class Expected:
    kind: str
    severity: str | None  # None for an error or a warning.
    says: str
    elsewhere: tuple
    on: str | None


@dataclass(eq=False)
class Case:
    path: Path
    name: str
    lines: range
    takes_fixed: bool
    returns: bool
    devices: tuple
    setups: tuple
    culprits: dict  # Each marked line, with the devices or setups that it names.
    expected: list = field(default_factory=list)
    may_note: list = field(default_factory=list)
    is_legal: bool = False
    unchecked: list = field(default_factory=list)
    checked: list = field(default_factory=list)
    alone: bool = False


def _decorator(describe):
    """`read_cases` applies it to a `Case`. When the file is imported, it leaves the function as it is."""

    def apply(target):
        if isinstance(target, Case):
            describe(target)
        return target

    return apply


def _words(says):
    if not re.search(r"\w", says):
        raise ValueError("a case must name the words that matter")
    return says


def faulty(kind, says, *elsewhere, severity=None, on=None):
    expected = Expected(kind, severity or KINDS[kind].severity, _words(says), elsewhere, on)
    return _decorator(lambda case: case.expected.append(expected))


def noted(kind, says, *elsewhere, on=None):
    return faulty(kind, says, *elsewhere, severity="note", on=on)


def may_note(kind, says):
    return _decorator(lambda case: case.may_note.append((kind, _words(says))))


def documented(kind):
    """For the example on a kind's page, which shows no message."""
    return _decorator(lambda case: case.expected.append(Expected(kind, None, "", (), None)))


def unchecked(says, on=None):
    return _decorator(lambda case: case.unchecked.append((_words(says), on)))


def checked(says):
    return _decorator(lambda case: case.checked.append(_words(says)))


def setups(*names):
    return _decorator(lambda case: setattr(case, "setups", names))


legal = _decorator(lambda case: setattr(case, "is_legal", True))
alone = _decorator(lambda case: setattr(case, "alone", True))

_DECORATORS = {"faulty", "noted", "may_note", "documented", "legal", "unchecked", "checked", "alone", "setups"}


def _own_parts(node):
    """Those that are not in an inner function."""
    for part in ast.iter_child_nodes(node):
        if not isinstance(part, ast.FunctionDef):
            yield part
            yield from _own_parts(part)


@functools.cache
def read_cases(path):
    """Without importing the file, which would import torch and load faulty code."""
    source = path.read_text()
    nodes = ast.parse(source).body
    constants = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    devices = ast.literal_eval(constants.get("DEVICES", "['cpu']"))
    usual_setups = ast.literal_eval(constants.get("SETUPS", "['default']"))
    marks = {n: re.search(r"# CULPRIT(?: on (.+))?$", line) for n, line in enumerate(source.splitlines(), 1)}
    cases = []
    for node in nodes:
        ours = [d for d in getattr(node, "decorator_list", []) if ast.unparse(getattr(d, "func", d)) in _DECORATORS]
        if not ours:
            continue
        lines = range(node.lineno, node.end_lineno + 1)
        culprits = {line: marks[line][1] for line in lines if marks[line]}
        returns = any(isinstance(part, ast.Return) and part.value for part in _own_parts(node))
        case = Case(path, node.name, lines, bool(node.args.args), returns, devices, usual_setups, culprits)
        for decorator in ours:
            eval(ast.unparse(decorator))(case)
        if case.is_legal == bool(case.expected):
            raise ValueError(f"{path}: {case.name} must either be legal or have findings")
        cases.append(case)
    return cases
