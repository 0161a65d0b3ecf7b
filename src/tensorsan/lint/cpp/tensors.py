"""Which C++ expressions give a tensor with memory of its own."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tensorsan.lint import vocabulary as names
from tensorsan.lint.cpp.syntax import (
    Unit,
    arguments,
    callee,
    first_operand,
    function_of,
    is_torch_call,
    operands,
    receiver,
)
from tensorsan.lint.cpp.tree import Node, text
from tensorsan.lint.memo import remembered

VIEWS = names.VIEWS | names.RESHAPES | {"slice", "alias", "requires_grad_", "set_requires_grad"}
_CONVERSIONS = names.words("contiguous expect_contiguous to toType type_as cpu cuda pin_memory to_dense")
_NEW = names.COPIES | names.ARITHMETIC | names.JOINS | names.REDUCTIONS | names.INDEX_LISTS | names.PREDICATES
_GIVE_TENSORS = VIEWS | _CONVERSIONS | _NEW | names.FACTORIES
TYPES = re.compile(r"(?:(?:at|torch|torch::autograd)::)?(?:Tensor|TensorBase|Variable)")
_WRAPPED_TYPES = re.compile(rf"(?:\w+::)?(?:optional|MaybeOwned)<\s*(?:const )?{TYPES.pattern}\s*>|{TYPES.pattern}")
# The macros are those of torch's tutorial on extensions, and are often defined in a header.
_MAKES_CONTIGUOUS = re.compile(
    rb"CHECK_\w*(?:CONTIG|INPUT)\w*\(\s*(\w+)\s*\)|\b(\w+)\.resize_\(|(?:CHECK|ASSERT\w*|assert)\(([^;!|]*)"
)
MOST_HOPS = 6  # Variables that a value is followed through.
_ACCESSORS = re.compile(r"(generic_)?(packed_)?accessor(32|64)?")


@dataclass(frozen=True)
class Temporary:
    node: Node
    is_copy: bool  # Of another tensor, so that a write to it is lost. Scratch space from `at::empty` is not.
    certain: bool


def takes_address(call: Node) -> bool:
    name = callee(call)
    if receiver(call) is None or arguments(call):
        return False
    function = call.child_by_field_name("function")
    is_template = function is not None and call.code.endswith(b">", 0, function.end_byte)
    return name in names.ADDRESS or (is_template and (name == "data" or bool(_ACCESSORS.fullmatch(name))))


def beneath_views(node: Node) -> Node:
    """`x` of `x.view(...)[0]`."""
    while True:
        if node.type == "parenthesized_expression":
            inner = first_operand(node)
        elif node.type == "subscript_expression":
            inner = node.child_by_field_name("argument")
        else:
            name = callee(node)
            inner = receiver(node) if (name in VIEWS or name in names.WRITES) and not _copies(node) else None
        if inner is None:
            return node
        node = inner


def _copies(call: Node) -> bool:
    source = receiver(call)
    return callee(call) in names.RESHAPES and source is not None and callee(source) in names.STRIDED_VIEWS


@remembered
def temporary(unit: Unit, node: Node) -> Temporary | None:
    node = beneath_views(node)
    if node.type in ("binary_expression", "unary_expression"):
        return Temporary(node, is_copy=True, certain=True)
    if node.type == "conditional_expression":
        found = (temporary(unit, branch) for branch in operands(node)[1:])
        return next(filter(None, found), None)
    name, source = callee(node), receiver(node)
    if source is None and not is_torch_call(node):
        return None
    if source is not None and not may_be_tensor(unit, source):
        return None
    if source is not None and name in _CONVERSIONS:
        if inner := temporary(unit, source):
            return Temporary(node, inner.is_copy, inner.certain)
        if name.endswith("contiguous") and not arguments(node) and is_contiguous(unit, source):
            return None
        return Temporary(node, is_copy=True, certain=False)
    if name in names.FACTORIES:
        return Temporary(node, is_copy=False, certain=True)
    if name in _NEW or _copies(node) or (name == "index" and _is_advanced(unit, node)):
        return Temporary(node, is_copy=True, certain=True)
    return None


def _is_advanced(unit: Unit, call: Node) -> bool:
    items = [item for argument in arguments(call) for item in operands(argument)]
    return any(is_tensor(unit, item) for item in items if not callee(item))


@remembered
def is_tensor(unit: Unit, node: Node, hops: int = MOST_HOPS) -> bool:
    if node.type == "binary_expression":
        return any(is_tensor(unit, side, hops) for side in operands(node))
    if variable := unit.variable(node):
        if variable.type != "auto":
            return bool(TYPES.fullmatch(variable.type))
        value = unit.value_at(node)
        return value is not None and hops > 0 and is_tensor(unit, value, hops - 1)
    source, name = receiver(node), callee(node)
    if name == "contiguous" and source is not None:
        return may_be_tensor(unit, source)
    return name in _GIVE_TENSORS and (is_torch_call(node) if source is None else is_tensor(unit, source, hops))


def may_be_tensor(unit: Unit, node: Node) -> bool:
    variable = unit.variable(node)
    kind = variable.type if variable else "auto"
    return kind == "auto" or kind in unit.type_parameters or bool(_WRAPPED_TYPES.fullmatch(kind))


@remembered
def _first_checks(_: Unit, function: Node) -> dict[str, int]:
    """Where the function first makes sure that each variable is contiguous."""
    found: dict[str, int] = {}
    for check in _MAKES_CONTIGUOUS.finditer(function.code, function.start_byte, function.end_byte):
        for name in re.findall(rb"\b(\w+)\.is_contiguous\(\)", check[3] or b"") or filter(None, check.group(1, 2)):
            found.setdefault(name.decode(), check.start())
    return found


def is_contiguous(unit: Unit, node: Node, hops: int = MOST_HOPS) -> bool:
    """Whether the function has made or checked this tensor so, which makes `.contiguous()` return it as it is."""
    function = function_of(node)
    if function is None or node.type != "identifier":
        return False
    if _first_checks(unit, function).get(text(node), node.start_byte) < node.start_byte:
        return True
    value = unit.value_at(node)
    if value is None:
        return False
    maker = callee(value)
    if maker.endswith("_like"):
        return not hops or any(is_contiguous(unit, like, hops - 1) for like in arguments(value)[:1])
    return (maker == "contiguous" and not arguments(value)) or (maker in names.FACTORIES and maker != "empty_strided")
