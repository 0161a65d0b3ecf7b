"""A C++ syntax tree. tree-sitter finds a node's parent by a search from the root, so its trees are copied."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import tree_sitter
import tree_sitter_cuda

from tensorsan.lint.source import MOST_DEPTH, TooDeep

FUNCTIONS = ("function_definition", "lambda_expression")
_BLOCKS = ("compound_statement", "for_statement", "for_range_loop", "if_statement", *FUNCTIONS)


class Node:
    __slots__ = (
        "_fields",
        "_raw",
        "block",
        "code",
        "depth",
        "end_byte",
        "named_children",
        "parent",
        "start_byte",
        "type",
    )

    def __init__(self, raw: tree_sitter.Node, code: bytes, parent: Node | None) -> None:
        self._raw, self.code, self.parent, self.type = raw, code, parent, raw.type
        self.start_byte, self.end_byte = raw.start_byte, raw.end_byte
        self.named_children: list[Node] = []
        self._fields: dict[str, Node | None] = {}
        self.block: Node | None = parent and (parent if parent.type in _BLOCKS else parent.block)  # The innermost.
        self.depth: int = parent.depth + 1 if parent else 0

    @property
    def start_point(self) -> Sequence[int]:
        return self._raw.start_point

    @property
    def end_point(self) -> Sequence[int]:
        return self._raw.end_point

    @property
    def children(self) -> list[Node]:
        """With the keywords and signs."""
        named = iter(self.named_children)
        return [next(named) if raw.is_named else Node(raw, self.code, self) for raw in self._raw.children]

    def children_by_field_name(self, name: str) -> list[Node]:
        own = {child._raw.id: child for child in self.named_children}
        return [own.get(raw.id) or Node(raw, self.code, self) for raw in self._raw.children_by_field_name(name)]

    def child_by_field_name(self, name: str) -> Node | None:
        if name not in self._fields:
            self._fields[name] = next(iter(self.children_by_field_name(name)), None)
        return self._fields[name]


def text(node: Node | None) -> str:
    return node.code[node.start_byte : node.end_byte].decode(errors="replace") if node else ""


@functools.cache
def _parser() -> tree_sitter.Parser:
    # CUDA's grammar is C++'s with additions, and launches also stand in files named .h and .cpp.
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))


def parse(code: bytes) -> list[Node]:
    """The named nodes in source order."""
    nodes, pending = [], [Node(_parser().parse(code).root_node, code, None)]
    while pending:
        nodes.append(node := pending.pop())
        if node.depth > MOST_DEPTH:
            raise TooDeep
        node.named_children = [Node(raw, code, node) for raw in node._raw.named_children]
        pending += reversed(node.named_children)
    return nodes
