"""The variables of one function, or of the module, at the statement that is being followed."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tensorsan.lint.python import purpose
from tensorsan.lint.python.index import Function
from tensorsan.lint.python.module import Module, span
from tensorsan.lint.python.values import Allocation, Value
from tensorsan.lint.python.variables import Variables
from tensorsan.lint.rules import Rule


@dataclass
class Scope:
    module: Module
    node: ast.Module | Function
    statement: ast.stmt = field(default_factory=ast.Pass)
    variables: Variables = field(default_factory=Variables)
    outer_names: set[str] = field(default_factory=set)  # Declared global or nonlocal.

    def holders(self, allocation: Allocation) -> Collection[str]:
        return self.variables.holders(allocation)

    def alive(self, allocation: Allocation) -> bool:
        return allocation.kept or bool(self.holders(allocation))

    def quote(self, node: ast.AST) -> str:
        return self.module.source.quote(span(node))

    def report(
        self,
        rule: Rule,
        node: ast.AST,
        statement: ast.stmt,
        message: str,
        label: str,
        fix: str,
        story: Sequence[tuple[str, ast.AST, str]] = (),
        doubt: str = "",
    ) -> None:
        if purpose.expects_error(self.module, statement):
            return
        self.module.source.report(
            rule,
            span(node),
            statement=span(node if hasattr(statement, "body") else statement),
            function=getattr(self.node, "name", "<module>"),
            message=message,
            label=label,
            fix=fix,
            story=[(role, span(where), text) for role, where, text in story],
            doubt=doubt,
        )


def keep(value: Value) -> None:
    for allocation in value.reachable():
        allocation.kept = True
