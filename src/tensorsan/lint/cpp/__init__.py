"""The rules for C++ and CUDA. The code is parsed but not preprocessed, so it needs no headers or build flags."""

from __future__ import annotations

import functools
import re

import tree_sitter
import tree_sitter_cuda

from tensorsan.finding import Unchecked
from tensorsan.lint.cpp import lifetimes, streams, writes
from tensorsan.lint.cpp.syntax import Unit, text, walk
from tensorsan.lint.source import IGNORE, Source, Unreadable, decode

MOST_DEPTH = 500
_CHECKED = re.compile(r"data_ptr|from_blob|<<<|cudaLaunchKernel")
_WORTH_PARSING = re.compile(_CHECKED.pattern + r"|Tensor|torch|\.contiguous\(")


@functools.cache
def _parser() -> tree_sitter.Parser:
    # CUDA's grammar is C++'s with additions, and launches also stand in files named .h and .cpp.
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))


def check_cpp(path: str, data: bytes) -> Source:
    code = decode(data)
    source = Source(path, code.split("\n"))
    if not _WORTH_PARSING.search(code):
        return source
    root = _parser().parse(code.encode()).root_node
    nodes = []
    for node, depth in walk(root):
        if depth > MOST_DEPTH:
            raise Unreadable(f"its code is nested more than {MOST_DEPTH} deep")
        nodes.append(node)
    if IGNORE.search(code):
        comments = (node for node in nodes if node.type == "comment")
        source.read_comments((c.start_point[0] + 1, c.start_point[1], text(c)) for c in comments)
    unit = Unit(source, nodes)
    for node in nodes:
        if node.type == "call_expression":
            lifetimes.check_call(unit, node)
            writes.check_call(unit, node)
            streams.check_call(unit, node)
    if unread := [node.start_point[0] + 1 for node in nodes if _is_unread(node)]:
        lines = ", ".join(map(str, sorted(set(unread))[:5]))
        source.unchecked.append(Unchecked(f"line {lines}", "a macro's body, or a syntax error, hides the code there"))
    return source


def _is_unread(node: tree_sitter.Node) -> bool:
    if node.type == "preproc_arg":
        return bool(_CHECKED.search(text(node)))
    return node.is_error and any(not child.child_count and _CHECKED.search(text(child)) for child in node.children)
