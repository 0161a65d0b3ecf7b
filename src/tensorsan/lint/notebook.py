"""Checks a Jupyter notebook's cells as one Python module, with IPython's own syntax taken out."""

from __future__ import annotations

import ast
import bisect
import contextlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator

from tensorsan.finding import Unchecked
from tensorsan.lint.python import check_module, parse, read_comments
from tensorsan.lint.source import Source, Unreadable, decode

PYTHON_CELL_MAGICS = {"time", "capture", "prun", "debug"}
_TIMED = re.compile(r"(\s*)%time\s+(\S.*)")
_CAPTURED = re.compile(r"(\s*\w[\w., ]*=\s*)[%!]")
_STRING = re.compile(r'\s*(?:"source":\s*\[?)?(".*")\]?,?')
# Strings and comments, in which nothing counts, then brackets, and line ends that end a statement.
_TOKEN = re.compile(
    r"""\'\'\'(?:\\.|[^\\])*?(?:\'\'\'|\Z) | \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)
    | '(?:\\.|[^\\'\n])*'? | "(?:\\.|[^\\"\n])*"?
    | \#[^\n]* | \\\n | [][(){}\n]""",
    re.VERBOSE | re.DOTALL,
)
_MAGIC = re.compile(r"\s*(?:[%!?]|(?:pip|conda|cd|ls|pwd|cat|mkdir|rm|cp|mv|env|run) +[\w~/.$-])|[^#'\"]*\?\s*$")


def check_notebook(path: str, data: bytes) -> Source:
    text = decode(data)
    source = Source(path, [])
    body: list[ast.stmt] = []
    file_line, places = 1, _places(text)
    for number, pieces in _code_cells(text):
        lines = "".join(pieces).encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n").split("\n")
        before = len(source.lines)
        source.lines += lines
        for at in range(len(lines)):
            found = places.get(pieces[at], []) if at < len(pieces) else []
            if (later := bisect.bisect_right(found, file_line)) < len(found):
                file_line = found[later]
            # Jupyter gives each line of code a line of the file. Where a tool did not, count the lines of code.
            source.origins[before + at + 1] = (max(file_line, before + at + 1), f"cell {number}, line {at + 1}")
        try:
            statements = _parse_cell(lines, before)
        except Unreadable as error:
            source.unchecked.append(Unchecked(f"cell {number}", str(error)))
            continue
        source.lines[before:] = lines
        read_comments(source, "\n".join(lines), before)
        silenced = bool(statements) and source.lines[(statements[-1].end_lineno or 1) - 1].rstrip().endswith(";")
        if statements and not silenced and isinstance(last := statements[-1], ast.Expr):
            # The notebook shows this value, so it is not thrown away.
            last.value = ast.copy_location(ast.FormattedValue(last.value, -1, None), last.value)
        body += statements
    check_module(source, ast.Module(body, []))
    return source


def _code_cells(text: str) -> Iterator[tuple[int, list[str]]]:
    try:
        notebook = json.loads(text)
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    try:
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower()
        if not language.startswith("python"):
            raise Unreadable(f"its language is {language}, not Python")
        for number, cell in enumerate(notebook["cells"], 1):
            if cell["cell_type"] == "code":
                yield number, "".join(cell["source"]).splitlines(keepends=True)
    except (AttributeError, KeyError, TypeError):
        raise Unreadable("it is not a Jupyter notebook of format 4") from None


def _places(text: str) -> dict[str, list[int]]:
    """The numbers of the file's lines that hold one string each, by the string."""
    places = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if string := _STRING.fullmatch(line.rstrip()):
            with contextlib.suppress(ValueError):
                places[json.loads(string[1])].append(number)
    return places


def _parse_cell(lines: list[str], before: int) -> list[ast.stmt]:
    """Rewrites, in `lines`, the statements that are IPython's own, if Python refuses the cell."""
    first = next((at for at, line in enumerate(lines) if line.strip()), 0)
    if magic := re.match(r"\s*%%(\w+)", lines[first]):
        if magic[1] == "timeit":
            return []  # Its results are thrown away on purpose.
        if magic[1] not in PYTHON_CELL_MAGICS:
            raise Unreadable(f"%%{magic[1]} cells are not Python")
        lines[first] = ""
    try:
        module = parse("\n".join(lines))
    except Unreadable:
        _rewrite_statements(lines)
        module = parse("\n".join(lines))
    return ast.increment_lineno(module, before).body


def _rewrite_statements(lines: list[str]) -> None:
    code = "\n".join(lines) + "\n"
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    at = 0
    while at < len(lines):
        if taken := _rewrite(lines, at):
            at += taken
            continue
        depth, end = 0, len(code)
        for token in _TOKEN.finditer(code, starts[at]):
            depth += (token[0] in "([{") - (token[0] in ")]}")
            if token[0] == "\n" and depth <= 0:
                end = token.end()
                break
        at = bisect.bisect_left(starts, end)


def _rewrite(lines: list[str], at: int) -> int:
    """Returns how many lines it has made Python."""
    line, first = lines[at], at
    if timed := _TIMED.match(line):
        lines[at] = timed[1] + timed[2]
        return 1
    if captured := _CAPTURED.match(line):
        lines[at] = captured[1] + "None"
    elif _MAGIC.match(line):
        lines[at] = line[: len(line) - len(line.lstrip())] + "pass"
    else:
        return 0
    while line.endswith("\\") and at + 1 < len(lines):
        at += 1
        line, lines[at] = lines[at], ""
    return at + 1 - first
