"""The value of a method call, a function call or an index, given the values that go into it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from tensorsan.lint import vocabulary as names
from tensorsan.lint.python.index import dotted, last_name
from tensorsan.lint.python.module import Module
from tensorsan.lint.python.values import NUMBER, OTHER, TENSOR, UNKNOWN, Cause, Kind, Value, container, fresh, join

DENSE = frozenset({"dense"})
STRIDED = frozenset({"strided"})
DOUBTFUL = frozenset({"doubtful"})  # Selected by what may be one bool.
FOREIGN = frozenset({"foreign"})  # Another library made it.
_MASK = frozenset({"mask", "many"})  # It comes from a method that only tensors and arrays have.

_TENSOR_TYPES = re.compile(
    r"(torch\.(\w+\.)*)?(Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)?Tensor|torch\.nn\.(\w+\.)?(Parameter|Buffer)"
)
_ANNOTATIONS = {
    **dict.fromkeys(("ndarray", "NDArray"), Value(Kind.ARRAY)),
    **dict.fromkeys(("int", "float", "bool"), NUMBER),
    **dict.fromkeys(("Any", "object", "Union"), UNKNOWN),
}


def from_annotation(node: ast.expr | None, module: Module) -> Value:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return TENSOR if _is_tensor_type(node.value, module) else OTHER
    if isinstance(node, ast.BinOp):
        sides = [side for side in (node.left, node.right) if not isinstance(side, ast.Constant)]
        either = join(*(from_annotation(side, module) for side in sides))
        return OTHER if either.kind is Kind.UNKNOWN else either
    if isinstance(node, ast.Subscript):
        generic = last_name(node.value).lower()
        first = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) and node.slice.elts else node.slice
        inner = from_annotation(first, module)
        if generic in ("optional", "annotated") or module.qualified(node.value).startswith("jaxtyping."):
            return inner
        if generic in ("list", "sequence", "iterable"):
            # A sequence may be a tuple, and so a key.
            return container(Kind.LIST if generic == "list" else Kind.OTHER, [inner])
        return _ANNOTATIONS.get(last_name(node.value), OTHER)
    if node is None:
        return UNKNOWN
    name = last_name(node)
    if _is_tensor_type(dotted(node), module):
        return TENSOR
    return Value(Kind.LIST) if name in ("list", "List") else _ANNOTATIONS.get(name, OTHER)


def _is_tensor_type(written: str, module: Module) -> bool:
    first, dot, rest = written.partition(".")
    return first not in module.classes and bool(_TENSOR_TYPES.fullmatch(module.imports.get(first, first) + dot + rest))


def attribute(base: Value, name: str) -> Value:
    if name in ("shape", "device", "dtype"):
        return Value(Kind.OTHER, parts=(NUMBER,)) if name == "shape" else OTHER
    if base.kind in (Kind.TENSOR, Kind.ARRAY, Kind.UNKNOWN):
        if name in ("T", "mT", "H", "mH"):
            return replace(base, facts=STRIDED)
        if name in ("data", "real", "imag", "ctypes"):
            return base
    if base.kind is Kind.TENSOR and name == "grad":
        return TENSOR
    if base.kind is Kind.TUPLE and name in ("values", "indices") and base.parts:
        return base.parts[0]
    if name in ("ndim", "nbytes", "itemsize"):
        return NUMBER
    if base.strided:
        return UNKNOWN
    return Value(holds=base.holds, addresses=base.addresses if name == "value" else frozenset())


def method(call: ast.Call, name: str, base: Value, arguments: list[Value]) -> Value | None:
    """The result of a tensor's or array's method, or None if the name is not one."""
    if base.kind is Kind.UNKNOWN and (name in names.ONLY_TENSORS or name in names.WRITES):
        base = replace(base, kind=Kind.TENSOR)
    if name in names.NUMBERS or name in ("size", "stride"):
        return NUMBER if call.args or name in names.NUMBERS else Value(Kind.OTHER, parts=(NUMBER,))
    if name == "tolist":
        return Value(Kind.LIST) if base.strided and not base.scalar else UNKNOWN
    if name == "numpy":
        return replace(base, kind=Kind.ARRAY)
    if name in ("untyped_storage", "storage") or (name.endswith("_") and not name.endswith("__")):
        return base
    if name in names.CONVERSIONS:
        return _converted(call, name, base)
    if name in names.RESHAPES and not (base.kind is Kind.ARRAY and name == "flatten"):
        if "dense" in base.facts or any(a.cause is not Cause.RESHAPED for a in base.owners):
            return base
        cause = Cause.CONVERTED if "strided" in base.facts else Cause.RESHAPED
        return fresh(call, cause, replace(base, facts=frozenset()))
    if name in names.VIEWS:
        facts = base.facts if name in names.PLAIN_VIEWS else STRIDED if name in names.STRIDED_VIEWS else frozenset()
        return replace(base, facts=facts, scalar=name in ("squeeze", "select") or (base.scalar and name == "detach"))
    if name in ("chunk", "split", "unbind") and base.strided:
        return container(Kind.TUPLE, [replace(base, facts=frozenset(), scalar=name == "unbind")])
    if base.kind is not Kind.TENSOR and name in ("astype", "copy", "flatten"):
        may_not_copy = any(word.arg == "copy" for word in call.keywords)
        cause = Cause.COMPUTED if base.kind is Kind.ARRAY and not may_not_copy else Cause.RESHAPED
        return fresh(call, cause, Value(base.kind, holds=frozenset() if cause is Cause.COMPUTED else base.holds))
    return _computed(call, name, base, len(arguments))


def _converted(call: ast.Call, name: str, base: Value) -> Value:
    asked = name if not call.args and not call.keywords else f"{name}({', '.join(map(_spelled, call.args))})"
    if asked in base.facts and not call.keywords:
        return base
    facts = base.facts & {"dense", "strided", "contiguous"} | {asked}
    if asked == "bool":
        facts |= _MASK
    if asked == "contiguous":
        facts = base.facts - STRIDED | DENSE | {asked}
    cause = Cause.RESHAPED if name == "contiguous" and "dense" in base.facts else Cause.CONVERTED
    if any(owner.cause is Cause.SELECTED for owner in base.owners):
        cause = Cause.CONVERTED
    return fresh(call, cause, replace(base, facts=facts))


def _spelled(argument: ast.expr) -> str:
    """The same for two arguments only if they are the same name or constant."""
    return repr(argument.value) if isinstance(argument, ast.Constant) else dotted(argument) or f"<{id(argument)}>"


def _computed(call: ast.Call, name: str, base: Value, others: int) -> Value | None:
    """An operation that gives new memory, as a method or a function. `others` counts the arguments after the first."""
    along_dim = bool(others or any(word.arg in ("dim", "axis") for word in call.keywords))
    like = Value(base.kind, base.scalar, _MASK if name in names.PREDICATES and not base.strided else frozenset())
    if name in names.FACTORIES and name.startswith("new_"):
        return fresh(call, Cause.FACTORY, Value(Kind.TENSOR, facts=DENSE))
    if name in names.SELECTIONS and (base.strided or name in names.ONLY_TENSORS):
        return fresh(call, Cause.SELECTED, like)
    if name in names.COPIES or name in names.ARITHMETIC or name in names.PREDICATES:
        return fresh(call, Cause.COMPUTED, like)
    if name == "nonzero" and any(word.arg == "as_tuple" for word in call.keywords):
        return _indices(call, Kind.TENSOR)
    if name in names.INDEX_LISTS:
        return fresh(call, Cause.COMPUTED, Value(base.kind, facts=frozenset() if base.strided else _MASK))
    if name in names.REDUCTIONS:
        # Along the only dimension of a vector, a reduction leaves none.
        return fresh(call, Cause.COMPUTED, Value(base.kind, scalar=not (along_dim and name in ("any", "all"))))
    if name == "topk" or (name == "sort" and base.kind is Kind.TENSOR):
        return container(Kind.TUPLE, [fresh(call, Cause.COMPUTED) for _ in range(2)])
    return None


def _indices(call: ast.Call, kind: Kind) -> Value:
    """A tuple of index tensors, which selects as they do."""
    each = fresh(call, Cause.COMPUTED, Value(kind))
    return replace(each, parts=(each,))


def function(call: ast.Call, qualified: str, arguments: list[Value]) -> Value | None:
    """The result of one of torch's or NumPy's functions, or None if it is not known."""
    package, _, name = qualified.rpartition(".")
    first = arguments[0] if arguments else UNKNOWN
    if any(word.arg in ("out", "inplace") for word in call.keywords):
        return None
    if package == "torch.nn":
        return replace(first, kind=Kind.TENSOR) if name in ("Parameter", "Buffer") else OTHER
    if package == "torch.nn.functional":
        return fresh(call, Cause.COMPUTED) if name in names.ACTIVATIONS - {"dropout"} else None
    if package in ("torch.linalg", "torch.fft", "torch.special") and name != "diagonal":
        return fresh(call, Cause.COMPUTED, Value(Kind.TENSOR, scalar=True))
    if package not in ("torch", "numpy"):
        return None
    kind = Kind.TENSOR if package == "torch" else Kind.ARRAY
    is_flip = package == "numpy" and name in ("flip", "fliplr", "flipud", "rot90")
    may_not_copy = any(word.arg == "copy" and getattr(word.value, "value", None) is not True for word in call.keywords)
    formula = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else ""
    if is_flip or may_not_copy or (name == "einsum" and "," not in str(formula)):
        return None  # These can give views, as einsum can of one operand.
    is_sequence = first.kind in (Kind.LIST, Kind.TUPLE) or bool(first.parts)
    single = first.scalar if first.strided else not (is_sequence or name == "from_numpy")
    if name in ("from_numpy", "as_tensor", "asarray") and not is_sequence:
        same = replace(first, kind=kind, scalar=single)
        return same if len(call.args) + len(call.keywords) == 1 else fresh(call, Cause.CONVERTED, same)
    if name in ("ascontiguousarray", "asfortranarray"):
        return fresh(call, Cause.CONVERTED, replace(first, kind=kind))
    if name in names.FACTORIES or name in ("array", "as_tensor", "asarray") or _TENSOR_TYPES.fullmatch(qualified):
        if name in ("tensor", "array"):
            scalar = single
        else:
            scalar = any(isinstance(size, ast.Tuple | ast.List) and not size.elts for size in call.args)
        facts = frozenset() if name.endswith("_like") else DENSE
        return fresh(call, Cause.FACTORY, Value(kind, scalar, facts, addresses=first.addresses))
    if name in names.JOINS:
        return fresh(call, Cause.COMPUTED, Value(kind))
    if name == "where" and len(arguments) == 1:
        return _indices(call, kind)
    return method(call, name, replace(first, kind=kind), arguments[1:]) if name not in names.CONVERSIONS else None


def operation(node: ast.expr, operands: list[Value]) -> Value:
    """Arithmetic or a comparison."""
    if strided := [operand for operand in operands if operand.strided]:
        return fresh(node, Cause.COMPUTED, Value(strided[0].kind, all(operand.scalar for operand in strided)))
    kinds = {operand.kind for operand in operands}
    if kinds == {Kind.NUMBER}:
        return NUMBER
    if kinds <= {Kind.UNKNOWN, Kind.NUMBER}:
        facts = next((operand.facts for operand in operands if "mask" in operand.facts), frozenset())
        if isinstance(node, ast.Compare):
            facts = frozenset({"mask", f"compares {dotted(node.left)}"})
        return fresh(node, Cause.COMPUTED, Value(facts=facts))
    if isinstance(node, ast.BinOp) and Kind.LIST in kinds:
        return container(Kind.LIST, [part for operand in operands for part in operand.parts])
    return OTHER if isinstance(node, ast.BinOp) else NUMBER


def subscript(node: ast.Subscript, base: Value, index: Value, module: Module) -> Value:
    if base.kind not in (Kind.TENSOR, Kind.ARRAY, Kind.UNKNOWN) or base.parts:
        return _element(node, base)
    if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return Value(holds=base.holds)
    items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    has_each_part = isinstance(node.slice, ast.Tuple) and len(index.parts) == len(items)
    values = index.parts if has_each_part else [index]
    slices = [item for item in items if isinstance(item, ast.Slice)]
    is_array = base.strided or "array" in base.facts or bool(slices)
    is_array = is_array or bool(index.facts & {"many", f"compares {dotted(node.value)}"})
    if any(_selects(value, is_array) for value in values):
        return fresh(node, Cause.SELECTED, Value(base.kind))
    if (module.uses_torch or base.strided or "numpy" in module.packages) and any("mask" in v.facts for v in values):
        # A comparison of unknown values may give one bool, which is an index into a list or a key.
        return fresh(node, Cause.SELECTED, Value(base.kind, facts=frozenset() if is_array else DOUBTFUL))
    if not slices and not base.strided:
        # It may be a list, whose element is no view of it.
        return Value(holds=base.holds, owners=base.owners, addresses=base.addresses)
    facts = base.facts & DENSE if len(items) == 1 and not any(item.step for item in slices) else frozenset()
    if len(items) > 1 and isinstance(items[0], ast.Slice) and isinstance(items[-1], ast.Slice) and len(slices) > 1:
        facts = STRIDED if items[-1].lower or items[-1].upper else facts
    return replace(base, facts=facts, scalar=not slices)


def _element(node: ast.Subscript, base: Value) -> Value:
    if isinstance(node.slice, ast.Slice):
        return base
    position = node.slice.value if isinstance(node.slice, ast.Constant) else None
    if isinstance(position, int) and position < len(base.parts):
        return base.parts[position]
    return join(*base.parts)


def _selects(index: Value, is_array: bool) -> bool:
    """Whether this is an advanced index, whose result is a copy."""
    if index.kind is Kind.TENSOR and not is_array:
        # A dict may have a tensor as a key, but not one that has just been made.
        is_new = bool(index.owners) and not any(owner.kept for owner in index.owners)
        return not index.scalar and is_new
    return (index.strided and not index.scalar) or index.kind is Kind.LIST  # No dict or list takes these.
