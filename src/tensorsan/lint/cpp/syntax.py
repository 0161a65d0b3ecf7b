"""Questions about a C++ syntax tree: what is called, where a name is declared, and where it is used."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from tensorsan.lint.rules import Rule
from tensorsan.lint.source import Source, Span

FUNCTIONS = ("function_definition", "lambda_expression")
_BLOCKS = ("compound_statement", "for_statement", "for_range_loop", "if_statement", *FUNCTIONS)
_DECLARATIONS = ("declaration", "parameter_declaration", "optional_parameter_declaration", "for_range_loop")
_CASTS = re.compile(r"(?:static|reinterpret|const|bit)_cast|(?:device|raw)_pointer_cast|move|u?int(?:ptr|64)_t")


def text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def span(node: Node) -> Span:
    return Span(node.start_point[0] + 1, node.start_point[1], node.end_point[0] + 1, node.end_point[1])


def walk(root: Node) -> Iterator[tuple[Node, int]]:
    """The named nodes in source order, with their depths."""
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        pending += [(child, depth + 1) for child in reversed(node.named_children)]


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def enclosing(node: Node, types: Sequence[str]) -> Node | None:
    return next((parent for parent in ancestors(node) if parent.type in types), None)


def contains(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def operands(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def arguments(call: Node) -> list[Node]:
    return operands(call.child_by_field_name("arguments"))


def last_name(node: Node | None) -> str:
    """`f` of `f`, `a::f<T>`, `x.f` or `x.template f<T>`."""
    while node and node.named_child_count:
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
    return bool(re.match(r"(::)?(at|torch)::", text(call.child_by_field_name("function")))) and not receiver(call)


def inner_pointer(node: Node) -> Node | None:
    """The operand that this expression only casts, brackets or moves along."""
    if node.type == "parenthesized_expression":
        return next(iter(operands(node)), None)
    if node.type == "cast_expression":
        return node.child_by_field_name("value")
    if node.type == "binary_expression" and text(node.child_by_field_name("operator")) == "+":
        return node.child_by_field_name("left")
    return next(iter(arguments(node)), None) if _CASTS.fullmatch(callee(node)) else None


def root_name(node: Node) -> Node:
    """`a` of `a.b[i]`, `*a` or `a->b`."""
    while node.type in ("field_expression", "subscript_expression", "pointer_expression", "parenthesized_expression"):
        node = node.child_by_field_name("argument") or node.named_children[0]
    return node


def declared_name(declarator: Node | None) -> Node | None:
    while declarator and declarator.type.endswith("_declarator"):
        declarator = declarator.child_by_field_name("declarator") or next(iter(operands(declarator)), None)
    return declarator


@dataclass(frozen=True)
class Variable:
    """A function's local variable or parameter."""

    name: Node
    declarator: Node
    declaration: Node
    block: Node

    @property
    def type(self) -> str:
        return text(self.declaration.child_by_field_name("type"))

    @property
    def marks(self) -> str:
        """What stands between the type and the name, such as `*` or `&`."""
        return text(self.declarator)[: self.name.start_byte - self.declarator.start_byte]

    @property
    def is_parameter(self) -> bool:
        return self.declaration.type.endswith("parameter_declaration")

    @property
    def is_array(self) -> bool:
        return self.name.parent is not None and self.name.parent.type == "array_declarator"

    @property
    def is_static(self) -> bool:
        return any(text(child) in ("static", "thread_local", "extern") for child in self.declaration.children)

    @property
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
        self.variables: dict[str, list[Variable]] = defaultdict(list)
        self.functions: dict[str, list[Node]] = defaultdict(list)  # Their declarators, with or without a body.
        self.includes = [text(node.child_by_field_name("path")) for node in nodes if node.type == "preproc_include"]
        self.namespaces = {text(node) for node in nodes if node.type == "namespace_identifier"}
        self._uses: dict[int, list[Node]] = {}
        for node in nodes:
            if node.type == "identifier":
                self.mentions[text(node)].append(node)
            elif node.type == "function_declarator":
                self.functions[last_name(node.child_by_field_name("declarator"))].append(node)
            elif node.type in _DECLARATIONS:
                self._declare(node)

    def _declare(self, declaration: Node) -> None:
        block = declaration if declaration.type == "for_range_loop" else enclosing(declaration, _BLOCKS)
        for declarator in declaration.children_by_field_name("declarator"):
            if block and (name := declared_name(declarator)):
                self.variables[text(name)].append(Variable(name, declarator, declaration, block))

    def variable(self, node: Node | None) -> Variable | None:
        if node is None or node.type != "identifier":
            return None
        named = self.variables[text(node)]
        earlier = range(bisect.bisect_right(named, node.start_byte, key=lambda variable: variable.name.start_byte))
        return next((named[at] for at in reversed(earlier) if contains(named[at].block, node)), None)

    def uses(self, variable: Variable) -> list[Node]:
        if variable.name.id not in self._uses:
            named = self.mentions[text(variable.name)]
            ends = (variable.name.end_byte, variable.block.end_byte)
            first, last = (bisect.bisect_left(named, end, key=lambda node: node.start_byte) for end in ends)
            self._uses[variable.name.id] = [node for node in named[first:last] if self.variable(node) is variable]
        return list(self._uses[variable.name.id])

    def value_at(self, use: Node) -> Node | None:
        """What was last put into a local variable before this use."""
        if not (variable := self.variable(use)):
            return None
        earlier = [node.parent for node in self.uses(variable) if is_assigned(node)]
        done = [assignment for assignment in earlier if assignment and assignment.end_byte <= use.start_byte]
        if done:
            return done[-1].child_by_field_name("right")
        return variable.value if not variable.is_parameter and variable.declarator.end_byte <= use.start_byte else None

    def quote(self, node: Node) -> str:
        return self.source.quote(span(node))

    def report(
        self, rule: Rule, node: Node, message: str, label: str, fix: str, story: Sequence[tuple[str, Node, str]] = ()
    ) -> None:
        function = enclosing(node, ["function_definition"])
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
