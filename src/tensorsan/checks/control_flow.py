"""What the source says about the lines that a run did not take."""

from __future__ import annotations

import ast
import linecache

from tensorsan.finding import Frame

_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def may_skip_use(made: Frame, written: Frame) -> bool:
    """Whether the variable that `made` assigns is used after `written`, with an early exit between the two."""
    try:
        scope: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef = ast.parse("".join(linecache.getlines(made.file)))
    except (SyntaxError, ValueError, RecursionError):
        return False
    for node in ast.walk(scope):  # Outer functions come first.
        if isinstance(node, _FUNCTIONS) and _spans(node, made.line):
            scope = node
    nodes = list(ast.walk(scope))
    targets = [t for node in nodes if isinstance(node, ast.Assign) and _spans(node, made.line) for t in node.targets]
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    after = (
        (written.end_line or written.line) if written.file == made.file and _spans(scope, written.line) else made.line
    )
    uses = [n.lineno for n in nodes if isinstance(n, ast.Name) and n.id in names and isinstance(n.ctx, ast.Load)]
    first_use = min((line for line in uses if line > after), default=0)
    return any(isinstance(node, _EXITS) and after < (node.end_lineno or 0) < first_use for node in nodes)


def _spans(node: ast.Module | ast.stmt, line: int) -> bool:
    return isinstance(node, ast.Module) or node.lineno <= line <= (node.end_lineno or node.lineno)
