"""Questions about a C++ syntax tree: what is called, where a name is declared, and where it is used."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tensorsan.lint.cpp.tree import Node, text
from tensorsan.lint.memo import remembered
from tensorsan.lint.rules import Rule
from tensorsan.lint.source import Source, Span

_DECLARATIONS = ("declaration", "parameter_declaration", "optional_parameter_declaration", "for_range_loop")
_CASTS = re.compile(r"(?:static|reinterpret|const|bit)_cast|(?:device|raw)_pointer_cast|move|u?int(?:ptr|64)_t")


def span(node: Node) -> Span:
    return Span(node.start_point[0] + 1, node.start_point[1], node.end_point[0] + 1, node.end_point[1])


def enclosing(node: Node, types: Sequence[str]) -> Node | None:
    parent = node.parent
    while parent and parent.type not in types:
        parent = parent.parent
    return parent


def function_of(node: Node) -> Node | None:
    block = node.block
    while block and block.type != "function_definition":
        block = block.block
    return block


def contains(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def operands(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def first_operand(node: Node | None) -> Node | None:
    return next((child for child in node.named_children if child.type != "comment"), None) if node else None


def arguments(call: Node) -> list[Node]:
    return operands(call.child_by_field_name("arguments"))


def last_name(node: Node | None) -> str:
    """`f` of `f`, `a::f<T>`, `x.f` or `x.template f<T>`."""
    while node and node.named_children:
        named = node.child_by_field_name("field") or node.child_by_field_name("name")
        if not named and node.type != "dependent_name":
            return ""
        node = named or node.named_children[0]
    return text(node)


def callee(call: Node) -> str:
    return last_name(call.child_by_field_name("function")) if call.type == "call_expression" else ""


def receiver(call: Node) -> Node | None:
    """`x` of `x.f()`."""
    function = call.child_by_field_name("function") if call.type == "call_expression" else None
    return function.child_by_field_name("argument") if function and function.type == "field_expression" else None


def method_on(node: Node) -> Node | None:
    """The call `node.f()`, if there is one."""
    call = node.parent.parent if node.parent else None
    return call if call and receiver(call) == node else None


def is_torch_call(call: Node) -> bool:
    return not receiver(call) and bool(re.match(r"(::)?(at|torch)::", text(call.child_by_field_name("function"))))


def inner_pointer(node: Node) -> Node | None:
    """The operand that this expression only casts, brackets or moves along."""
    if node.type == "parenthesized_expression":
        return first_operand(node)
    if node.type == "cast_expression":
        return node.child_by_field_name("value")
    if node.type == "binary_expression" and text(node.child_by_field_name("operator")) == "+":
        return node.child_by_field_name("left")
    return first_operand(node.child_by_field_name("arguments")) if _CASTS.fullmatch(callee(node)) else None


def root_name(node: Node) -> Node:
    """`a` of `a.b[i]`, `*a` or `a->b`."""
    while node.type in ("field_expression", "subscript_expression", "pointer_expression", "parenthesized_expression"):
        node = node.child_by_field_name("argument") or node.named_children[0]
    return node


def declared_name(declarator: Node | None) -> Node | None:
    while declarator and declarator.type.endswith("_declarator"):
        declarator = declarator.child_by_field_name("declarator") or first_operand(declarator)
    return declarator


@dataclass(frozen=True, eq=False)
class Variable:
    """A function's local variable or parameter."""

    name: Node
    declarator: Node
    declaration: Node
    block: Node
    is_static: bool

    @cached_property
    def type(self) -> str:
        return text(self.declaration.child_by_field_name("type"))

    @cached_property
    def marks(self) -> str:
        """What stands between the type and the name, such as `*` or `&`."""
        return text(self.declarator)[: self.name.start_byte - self.declarator.start_byte]

    @property
    def is_parameter(self) -> bool:
        return self.declaration.type.endswith("parameter_declaration")

    @property
    def is_array(self) -> bool:
        return self.name.parent is not None and self.name.parent.type == "array_declarator"

    @cached_property
    def value(self) -> Node | None:
        value = self.declarator.child_by_field_name("value")
        if value and value.type in ("argument_list", "initializer_list") and len(operands(value)) == 1:
            return operands(value)[0]
        return value


class Unit:
    """One parsed file."""

    def __init__(self, source: Source, nodes: list[Node]) -> None:
        self.source = source
        self.mentions: dict[str, list[Node]] = defaultdict(list)
        self.variables: dict[tuple[Node, str], list[Variable]] = defaultdict(list)  # By their block and name.
        self.functions: dict[str, list[Node]] = defaultdict(list)  # Their declarators, with or without a body.
        self.includes = [text(node.child_by_field_name("path")) for node in nodes if node.type == "preproc_include"]
        self.namespaces = {text(node) for node in nodes if node.type == "namespace_identifier"}
        self.type_parameters: set[str] = set()
        self.given_up: set[int] = set()  # Lines whose pointers went too far to follow.
        self.answers: dict[object, Any] = {}
        for node in nodes:
            if node.type == "identifier":
                self.mentions[text(node)].append(node)
            elif node.type == "function_declarator":
                self.functions[last_name(node.child_by_field_name("declarator"))].append(node)
            elif node.type.endswith("type_parameter_declaration"):
                self.type_parameters.update(map(text, node.named_children[:1]))
            elif node.type in _DECLARATIONS:
                self._declare(node)

    def _declare(self, declaration: Node) -> None:
        block = declaration if declaration.type == "for_range_loop" else declaration.block
        specifiers = (child for child in declaration.named_children if child.type == "storage_class_specifier")
        is_static = any(text(child) in ("static", "thread_local", "extern") for child in specifiers)
        for declarator in declaration.children_by_field_name("declarator"):
            if block and (name := declared_name(declarator)):
                self.variables[block, text(name)].append(Variable(name, declarator, declaration, block, is_static))

    @remembered
    def variable(self, node: Node | None) -> Variable | None:
        if node is None or node.type != "identifier":
            return None
        block, name = node.block, text(node)
        while block:
            named = self.variables.get((block, name), ())
            if earlier := bisect.bisect_right(named, node.start_byte, key=lambda variable: variable.name.start_byte):
                return named[earlier - 1]
            block = block.block
        return None

    @remembered
    def _uses_by_variable(self, name: str) -> dict[Variable, list[Node]]:
        found = defaultdict(list)
        for node in self.mentions[name]:
            if (variable := self.variable(node)) and node is not variable.name:
                found[variable].append(node)
        return dict(found)

    def uses(self, variable: Variable) -> Sequence[Node]:
        return self._uses_by_variable(text(variable.name)).get(variable, ())

    @remembered
    def _assignments(self, variable: Variable) -> list[Node]:
        found = (node.parent for node in self.uses(variable) if node.parent and is_assigned(node))
        return sorted(found, key=lambda node: node.end_byte)

    def value_at(self, use: Node) -> Node | None:
        """What was last put into a local variable before this use."""
        if not (variable := self.variable(use)):
            return None
        assignments = self._assignments(variable)
        if done := bisect.bisect_right(assignments, use.start_byte, key=lambda node: node.end_byte):
            return assignments[done - 1].child_by_field_name("right")
        return variable.value if not variable.is_parameter and variable.declarator.end_byte <= use.start_byte else None

    def quote(self, node: Node) -> str:
        return self.source.quote(span(node))

    def report(
        self, rule: Rule, node: Node, message: str, label: str, fix: str, story: Sequence[tuple[str, Node, str]] = ()
    ) -> None:
        function = function_of(node)
        self.source.report(
            rule,
            span(node),
            statement=span(enclosing(node, ["declaration", "expression_statement", "return_statement"]) or node),
            function=last_name(declared_name(function.child_by_field_name("declarator"))) if function else "",
            message=message,
            label=label,
            fix=fix,
            story=[(role, span(where), words) for role, where, words in story],
        )


def is_assigned(node: Node) -> bool:
    parent = node.parent
    if parent is None or parent.type != "assignment_expression":
        return False
    return parent.child_by_field_name("left") == node and text(parent.child_by_field_name("operator")) == "="
