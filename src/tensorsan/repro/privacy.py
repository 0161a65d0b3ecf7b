"""Says what a script still gives away of the project."""

from __future__ import annotations

import itertools
from typing import Any

from tensorsan.repro import spelling
from tensorsan.repro.buffers import Buffer
from tensorsan.repro.code import leaves, transform
from tensorsan.repro.contents import shortest
from tensorsan.repro.passes import is_plain_number
from tensorsan.repro.program import Program
from tensorsan.repro.render import Script

MAX_LISTED = 20
WELL_KNOWN = ("torch", "numpy", "cffi", "numba")


def _keys(tree: Any) -> list[str]:
    found: list[Any] = []
    transform(tree, found.append, lambda branch: type(branch) is dict)
    tables = [branch for branch in found if type(branch) is dict]
    return [key for table in tables for key in (*table, *_keys(list(table.values()))) if isinstance(key, str)]


def _values(program: Program) -> dict[Any, str]:
    """Its floating-point values and strings, each with its spelling."""
    found: dict[Any, str] = {}
    for value in (statement.value for statement in program):
        if isinstance(value, Buffer):
            for number in itertools.filterfalse(is_plain_number, [value.fill, *value.values.values()]):
                found[number] = spelling.number(shortest(number, value.dtype) if isinstance(number, float) else number)
        for kind in (float, complex):
            found.update({n: spelling.number(n) for n in leaves(value, kind) if not is_plain_number(n)})
        for text in itertools.chain[Any](leaves(value, str), leaves(value, bytes), _keys(value)):
            if text.strip("x" if isinstance(text, str) else b"x"):
                found[text] = spelling.text(text)
    return found


def kept_values(original: Program, final: Program) -> list[str]:
    """The project's floating-point values and strings that the fault needs."""
    own = {
        number
        for statement in original
        for number in (
            [statement.value.fill, *statement.value.values.values()]
            if isinstance(statement.value, Buffer)
            else [*leaves(statement.value, float), *leaves(statement.value, complex)]
        )
    }
    values = _values(final)
    strings = [spelled for value, spelled in values.items() if isinstance(value, (str, bytes))]
    numbers = [spelled for value, spelled in values.items() if value in own and not isinstance(value, (str, bytes))]
    kept = [f"the string {spelled}" for spelled in strings]
    if len(numbers) > MAX_LISTED:
        return [*kept, f"{len(numbers):,} floating-point values, which begin with {', '.join(numbers[:MAX_LISTED])}"]
    return kept + [f"the value {spelled}" for spelled in numbers]


def kept_names(program: Program, script: Script) -> list[str]:
    packages = [name for name in script.imports if name.partition(".")[0] not in WELL_KNOWN]
    functions = [s.name for s in program if s.route in ("operator", "extension", "ctypes", "cffi")]
    named = [f"the installed module {name}" for name in packages]
    return named + [f"the name of the function {name}" for name in functions if packages or script.private]
