"""The variables of one function, or of the module, at the statement that is being followed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tensorsan.lint.python.module import Function, Module, dotted, span, statements
from tensorsan.lint.python.values import Allocation, Value, join
from tensorsan.lint.rules import Rule

Variables = dict[str, Value]

_EXPECTS_ERROR = re.compile(r"raises|expect_?(error|exception|fail)", re.I)


@dataclass
class Scope:
    module: Module
    node: ast.Module | Function
    statement: ast.stmt = field(default_factory=ast.Pass)
    variables: Variables = field(default_factory=dict)  # By name, or by a dotted name such as "self.ptr".
    outer_names: set[str] = field(default_factory=set)  # Declared global or nonlocal.

    @cached_property
    def assigned(self) -> set[str]:
        assignments = (node for node in statements(self.node.body) if isinstance(node, ast.Assign))
        return {dotted(target) for node in assignments for target in node.targets}

    def holders(self, allocation: Allocation) -> list[str]:
        return [name for name, value in self.variables.items() if allocation in value.holds]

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
    ) -> None:
        if self.module.runs_under(statement, _EXPECTS_ERROR):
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
        )


def keep(value: Value) -> None:
    for allocation in value.reachable():
        allocation.kept = True


def merged(paths: Iterable[Variables]) -> Variables:
    """The variables where several paths through the code meet."""
    result: Variables = {}
    for variables in paths:
        for name, value in variables.items():
            result[name] = join(result[name], value) if name in result else value
    return result
