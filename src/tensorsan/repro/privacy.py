"""Says what a script still gives away of the project."""

from __future__ import annotations

import re
from typing import Any

from tensorsan.events import Route
from tensorsan.repro import spelling
from tensorsan.repro.buffers import Buffer
from tensorsan.repro.code import integers_in, keys, leaves
from tensorsan.repro.contents import shortest
from tensorsan.repro.numbers import LARGEST_CONSTANT, Sizes, numbers_in
from tensorsan.repro.program import Program
from tensorsan.repro.render import Script

MAX_LISTED = 20
WELL_KNOWN = ("torch", "numpy", "cffi", "numba")


def kept_values(original: Program, final: Program, script: Script) -> list[str]:
    """The project's numbers and strings that the fault needs."""
    own, sizes = {number for statement in original for number in numbers_in(statement.value)}, Sizes(final)
    numbers: dict[str, None] = {}
    strings: dict[str, None] = {}
    for value in (statement.value for statement in final):
        names = keys(value)
        ids = {key for key in names if isinstance(key, int) and abs(key) >= len(names)}
        for number in (*numbers_in(value), *sorted(ids)):
            if (number in own or number in ids) and not sizes.is_plain(number) and not _is_power_of_two(number):
                is_narrow = isinstance(value, Buffer) and isinstance(number, float)
                numbers[spelling.number(shortest(number, value.dtype) if is_narrow else number)] = None
        texts: list[Any] = [*leaves(value, str), *leaves(value, bytes), *names]
        for text in texts:
            if not _is_blank(text):
                strings[spelling.text(text)] = None
    # Whatever else puts a large number into the text, such as the offset of a view, or a value less a size.
    code = re.sub(r"""#.*|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'""", "", script.text)
    for number in integers_in(code):
        is_round = any(_is_power_of_two(number + step) for step in (-1, 0, 1))
        if number > LARGEST_CONSTANT and not sizes.is_plain(number) and not is_round and f"-{number}" not in numbers:
            numbers[str(number)] = None
    kept = [f"the string {spelled}" for spelled in strings]
    if len(numbers) > MAX_LISTED:
        return [*kept, f"{len(numbers):,} values, which begin with {', '.join(list(numbers)[:MAX_LISTED])}"]
    return kept + [f"the value {spelled}" for spelled in numbers]


def _is_power_of_two(number: Any) -> bool:
    return isinstance(number, int) and abs(number).bit_count() == 1


def _is_blank(text: str | bytes | int) -> bool:
    if isinstance(text, bytes):
        return not text.strip(b"x") or all(byte.bit_count() in (0, 1, 8) for byte in text)
    return isinstance(text, int) or not text.strip("x")


def kept_names(program: Program, script: Script) -> list[str]:
    packages = [name for name in script.imports if name.partition(".")[0] not in WELL_KNOWN]
    functions = [s.name for s in program if s.route in (Route.OPERATOR, Route.EXTENSION, Route.CTYPES, Route.CFFI)]
    named = [f"the installed module {name}" for name in packages]
    return named + [f"the name of the function {name}" for name in functions if packages or script.private]
