"""`# tensorsan: ignore[KIND]` in a running program's source. The grammar is that of `lint`."""

from __future__ import annotations

import contextlib
import functools
import io
import tokenize
from collections import defaultdict

from tensorsan.diagnose import sources
from tensorsan.finding import Finding
from tensorsan.lint.source import IGNORE, ignored_names

_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


def is_ignored(finding: Finding) -> bool:
    """By a comment on the culprit, or on the line inside a kernel that is written in Python."""
    culprit, native = finding.culprit, finding.native
    places = [(culprit.file, culprit.line, culprit.end_line or culprit.line)] if culprit else []
    if native and native.file and native.line and native.file.endswith(".py"):
        places.append((native.file, native.line, native.line))
    return any(_names_at(*place) & {"*", finding.kind} for place in places)


def _names_at(file: str, first: int, last: int) -> set[str]:
    """Also those on the first and the last line of the statement."""
    names, statements = _read("".join(sources.lines_of(file)))
    return {name for line in {*range(first, last + 1), *statements.get(first, ())} for name in names.get(line, ())}


@functools.lru_cache(maxsize=64)
def _read(text: str) -> tuple[dict[int, set[str]], dict[int, tuple[int, int]]]:
    """By line: the names that are ignored there, and the first and last line of its statement."""
    names: dict[int, set[str]] = defaultdict(set)
    statements: dict[int, tuple[int, int]] = {}
    first = 0
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline) if IGNORE.search(text) else ():
            line, column = token.start
            if token.type == tokenize.COMMENT:
                is_alone = not token.line[:column].strip()
                names[line + is_alone] |= ignored_names(token.string)
            elif token.type == tokenize.NEWLINE:
                statements |= dict.fromkeys(range(first or line, line + 1), (first or line, line))
                first = 0
            elif token.type not in _NO_CODE:
                first = first or line
    return names, statements
