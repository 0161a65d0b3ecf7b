"""Checks a Jupyter notebook's cells as one Python module, with IPython's own syntax taken out."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from tensorsan.finding import Unchecked
from tensorsan.lint.python import check_module, parse, read_comments
from tensorsan.lint.source import Source, Unreadable, decode

PYTHON_CELL_MAGICS = {"time", "capture", "prun", "debug"}
_TIMED = re.compile(r"(\s*)%time\s+(\S.*)")
_CAPTURED = re.compile(r"(\s*[\w., ]+=\s*)[%!]")
_MAGIC = re.compile(r"\s*(?:[%!?]|(?:pip|conda|cd|ls|pwd|cat|mkdir|rm|cp|mv|env|run)\s)|[^#]*\?\s*$")


def check_notebook(path: str, data: bytes) -> Source:
    text = decode(data)
    source = Source(path, [])
    body: list[ast.stmt] = []
    cursor, file_line = 0, 1
    for number, pieces in _code_cells(text):
        lines = "".join(pieces).encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n").split("\n")
        before = len(source.lines)
        source.lines += lines
        for at in range(len(lines)):
            found = _find(text, pieces[at], cursor) if at < len(pieces) else -1
            if found >= 0:
                file_line += text.count("\n", cursor, found)
                cursor = found + 1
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


def _find(text: str, line: str, start: int) -> int:
    """Where a line of code stands in the notebook's JSON, or -1."""
    if text.count("\n", 0, 4096) == 0:
        return -1
    found = text.find(json.dumps(line, ensure_ascii=False), start)
    return found if found >= 0 or line.isascii() else text.find(json.dumps(line), start)


def _parse_cell(lines: list[str], before: int) -> list[ast.stmt]:
    """Rewrites, in `lines`, each line that Python refuses and IPython would not. Strings are thus left alone."""
    first = next((at for at, line in enumerate(lines) if line.strip()), 0)
    if magic := re.match(r"\s*%%(\w+)", lines[first]):
        if magic[1] == "timeit":
            return []  # Its results are thrown away on purpose.
        if magic[1] not in PYTHON_CELL_MAGICS:
            raise Unreadable(f"%%{magic[1]} cells are not Python")
        lines[first] = ""
    while True:
        try:
            module = parse("\n".join(lines))
        except Unreadable as error:
            at = getattr(error.__cause__, "lineno", None) or 0
            if not 0 < at <= len(lines) or not _rewrite(lines, at - 1):
                raise
        else:
            return ast.increment_lineno(module, before).body


def _rewrite(lines: list[str], at: int) -> bool:
    line = lines[at]
    if timed := _TIMED.match(line):
        lines[at] = timed[1] + timed[2]
        return True
    if captured := _CAPTURED.match(line):
        lines[at] = captured[1] + "None"
    elif _MAGIC.match(line):
        lines[at] = line[: len(line) - len(line.lstrip())] + "pass"
    else:
        return False
    while line.endswith("\\") and at + 1 < len(lines):
        at += 1
        line, lines[at] = lines[at], ""
    return True
