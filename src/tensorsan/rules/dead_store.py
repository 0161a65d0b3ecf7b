"""Proves from the source that no run of a program can read what it writes to a variable's tensor."""

from __future__ import annotations

import ast


def is_never_read(source: str, made: int, written: int) -> bool:
    """Whether line `made` assigns a variable whose every other mention is the target of a write, one at `written`."""
    try:
        scope: ast.AST = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return False
    for node in ast.walk(scope):  # Outer functions come first.
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and _spans(node, made):
            scope = node
    nodes = list(ast.walk(scope))
    targets = [t for node in nodes if isinstance(node, ast.Assign) and _spans(node, made) for t in node.targets]
    if len(targets) != 1 or not isinstance(variable := targets[0], ast.Name):
        return False
    if any(isinstance(node, (ast.Global, ast.Nonlocal)) and variable.id in node.names for node in nodes):
        return False
    mentions = {node for node in nodes if isinstance(node, ast.Name) and node.id == variable.id} - {variable}
    writes = {_written_name(node): node for node in nodes if isinstance(node, ast.stmt)}
    return mentions <= writes.keys() and any(_spans(writes[name], written) for name in mentions)


def _written_name(statement: ast.stmt) -> ast.expr | None:
    """The `x` of `x[i] = ...`, `x += ...` or `x[i].mul_(...)`: statements that pass the tensor on to nothing."""
    target: ast.expr | None = None
    if isinstance(statement, ast.AugAssign):
        target = statement.target
    elif isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target = statement.targets[0] if isinstance(statement.targets[0], ast.Subscript) else None
    elif isinstance(statement, ast.Expr):
        target = statement.value
        while isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute) and target.func.attr[-1] == "_":
            target = target.func.value
    while isinstance(target, ast.Subscript):
        target = target.value
    return target


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)
