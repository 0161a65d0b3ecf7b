"""The rules for C++ and CUDA. The code is parsed but not preprocessed, so it needs no headers or build flags."""

from __future__ import annotations

import re

from tensorsan.finding import Unchecked
from tensorsan.lint.cpp import lifetimes, streams, writes
from tensorsan.lint.cpp.syntax import Unit
from tensorsan.lint.cpp.tree import Node, parse, text
from tensorsan.lint.source import IGNORE, Source, decode

_CHECKED = re.compile(r"\)\s*\.\s*\w*data_ptr|from_blob")
_WORTH_PARSING = re.compile(r"data_ptr|from_blob|<<\s*<|cudaLaunchKernel|Tensor|torch|\.contiguous\(")
_MACRO = re.compile(rb"^([ \t]*#[ \t]*define[ \t]+\w+(?:\([^)]*\))?)((?:.*\\\n)*.*)", re.M)


def check_cpp(path: str, data: bytes) -> Source:
    code = decode(data)
    source = Source(path, code.split("\n"))
    if not _WORTH_PARSING.search(code):
        return source
    nodes = parse(code.encode())
    launching_macros = parse(_launching_macros(code.encode()))
    if IGNORE.search(code):
        comments = (node for node in nodes + launching_macros if node.type == "comment")
        source.read_comments((c.start_point[0] + 1, c.start_point[1], text(c)) for c in comments)
    unit = Unit(source, nodes)
    for node in nodes:
        if node.type == "call_expression":
            lifetimes.check_call(unit, node)
            writes.check_call(unit, node)
    for node in nodes + launching_macros:
        if node.type == "call_expression":
            streams.check_call(unit, node)
    if unread := sorted({node.start_point[0] + 1 for node in nodes if _is_unread(node)}):
        why = "the code there is a macro's body, or does not parse without its macros"
        source.unchecked.append(Unchecked(f"line {', '.join(map(str, unread[:5]))}", why))
    if unit.given_up:
        why = f"a pointer from there is used in more than {lifetimes.MOST_STEPS} places"
        source.unchecked.append(Unchecked(f"line {', '.join(map(str, sorted(unit.given_up)[:5]))}", why))
    return source


def _launching_macros(code: bytes) -> bytes:
    """The bodies of the macros that launch kernels, each as a block, on the lines and columns where they stand."""
    parts, end = [], 0
    for macro in _MACRO.finditer(code):
        if b"<<<" in macro[2]:
            head = b"{" + re.sub(rb"[^\n]", b" ", macro[1])[1:]
            body = macro[2].replace(b"\\\n", b" \n").replace(b"##", b"__")
            body, *comment = re.split(rb"(?=//[^\n]*\Z)", body, maxsplit=1)
            parts += [b"\n" * code.count(b"\n", end, macro.start()), head, body, b";}", *comment]
            end = macro.end()
    return b"".join(parts)


def _is_unread(node: Node) -> bool:
    if node.type == "preproc_arg":
        return bool(_CHECKED.search(text(node)))
    return node.type == "ERROR" and any(text(child) in ("<<<", "from_blob", "data_ptr") for child in node.children)
