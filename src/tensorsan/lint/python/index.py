"""Where each node of a file stands, and where each name is read. One walk answers every later question."""

from __future__ import annotations

import ast
import bisect
from collections import defaultdict
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
With = ast.With | ast.AsyncWith
Position = tuple[int, int]

MOST_DOTS = 8


def last_name(node: ast.AST) -> str:
    """`c` of `c` or `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def dotted(node: ast.AST) -> str:
    """`a.b.c`, or "" for any other expression."""
    rest = ""
    for _ in range(MOST_DOTS):
        if not isinstance(node, ast.Attribute):
            break
        rest = f".{node.attr}{rest}"
        node = node.value
    return node.id + rest if isinstance(node, ast.Name) else ""


def start(node: ast.expr | ast.stmt) -> Position:
    return node.lineno, node.col_offset


def end(node: ast.expr | ast.stmt) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


class Place(NamedTuple):
    """What is around a node, not counting the node itself."""

    scope: ast.AST  # The innermost function or lambda, or the module.
    statement: ast.stmt | None = None
    loop: ast.stmt | None = None  # The outermost in that scope.
    block: With | Function | None = None  # The innermost.


class Index:
    def __init__(self, tree: ast.Module) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.places: dict[ast.AST, Place] = {}
        self.loads: dict[str, list[ast.expr]] = defaultdict(list)  # Of variables and attributes, by the last name.
        self.calls: list[ast.Call] = []
        pending: list[tuple[ast.AST, Place]] = [(tree, Place(tree))]
        while pending:
            node, place = pending.pop()
            self.places[node] = place
            if isinstance(node, ast.Name | ast.Attribute):
                if isinstance(node.ctx, ast.Load):
                    self.loads[last_name(node)].append(node)
            elif isinstance(node, ast.Call):
                self.calls.append(node)
            elif isinstance(node, ast.stmt | ast.Lambda):
                place = _inside(node, place)
            for child in ast.iter_child_nodes(node):
                self.parents[child] = node
                pending.append((child, place))
        for nodes in self.loads.values():
            nodes.sort(key=start)

    def loads_in(self, scope: ast.AST, name: str) -> list[ast.expr]:
        """Also those in its inner functions."""
        loads = self.loads.get(name, [])
        if not isinstance(scope, ast.stmt):
            return loads
        first, last = (bisect.bisect_left(loads, position, key=start) for position in (start(scope), end(scope)))
        return loads[first:last]


def _inside(node: ast.stmt | ast.Lambda, place: Place) -> Place:
    if isinstance(node, ast.Lambda):
        return place._replace(scope=node, loop=None)
    if isinstance(node, Function):
        return Place(node, node, None, node)
    loop = place.loop or (node if isinstance(node, ast.For | ast.AsyncFor | ast.While) else None)
    return Place(place.scope, node, loop, node if isinstance(node, With) else place.block)
