"""The value of a method call, a function call or an index, given the values that go into it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from tensorsan.lint import vocabulary as names
from tensorsan.lint.python.module import Module, last_name
from tensorsan.lint.python.values import NUMBER, OTHER, TENSOR, UNKNOWN, Cause, Kind, Value, container, fresh, join

DENSE = frozenset({"dense"})
STRIDED = frozenset({"strided"})

# Where nothing else is known, names that by custom hold tensors. An index must also be unlikely to be an integer.
_TENSOR_NAME = re.compile(r"(\w+_)?(tensor|mask|logits|labels|targets|images|scores|probs|grad|weight|bias|states|ids)")
_SHORT_NAME = re.compile(r"[xyt]")
_DATA_NAME = re.compile(r"[abhwxyzt]|(\w+_)?(inputs?|outputs?|out|img|image|loss|preds?|label|target|features|feats?)")
_INDEX_NAME = re.compile(r"(\w+_)?(mask|indices|idxs|inds|ids|perm)|mask_\w+")
_ANNOTATIONS = {
    **dict.fromkeys(("Parameter", "Buffer"), TENSOR),
    **dict.fromkeys(("ndarray", "NDArray"), Value(Kind.ARRAY)),
    **dict.fromkeys(("int", "float", "bool"), NUMBER),
    **dict.fromkeys(("Any", "object", "Union"), UNKNOWN),
}


def from_annotation(node: ast.expr | None, module: Module) -> Value:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return TENSOR if re.fullmatch(r"(torch\.)?\w*Tensor", node.value) else OTHER
    if isinstance(node, ast.BinOp):
        sides = [side for side in (node.left, node.right) if not isinstance(side, ast.Constant)]
        either = join(*(from_annotation(side, module) for side in sides))
        return OTHER if either.kind is Kind.UNKNOWN else either
    if isinstance(node, ast.Subscript):
        generic = last_name(node.value).lower()
        first = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) and node.slice.elts else node.slice
        if generic in ("optional", "annotated") or (from_annotation(first, module) == TENSOR and generic == "float"):
            return from_annotation(first, module)
        if generic in ("list", "sequence", "iterable"):
            return container(Kind.LIST, [from_annotation(first, module)])
        return _ANNOTATIONS.get(last_name(node.value), OTHER)
    if node is None:
        return UNKNOWN
    name = last_name(node)
    if (
        name.endswith("Tensor")
        and module.qualified(node).partition(".")[0] in ("torch", "")
        and name not in module.classes
    ):
        return TENSOR
    return Value(Kind.LIST) if name in ("list", "List") else _ANNOTATIONS.get(name, OTHER)


def is_tensor_by_name(node: ast.expr, modules_have_it: bool, is_assigned: bool) -> bool:
    """A name such as `loss` or `target` may be a module's, so it counts only before a method that modules lack."""
    while isinstance(node, ast.Attribute) and node.attr == "data":
        node = node.value
    name = last_name(node)
    if modules_have_it:
        return bool(_TENSOR_NAME.fullmatch(name) or (_SHORT_NAME.fullmatch(name) and not is_assigned))
    return bool(_TENSOR_NAME.fullmatch(name) or _DATA_NAME.fullmatch(name))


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
    if name in ("ndim", "nbytes", "itemsize") or base.strided:
        return UNKNOWN if base.strided and name not in ("ndim", "nbytes", "itemsize") else NUMBER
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
        return fresh(
            call, Cause.CONVERTED if "strided" in base.facts else Cause.RESHAPED, replace(base, facts=frozenset())
        )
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
    asked = name if not call.args and not call.keywords else f"{name}({ast.dump(ast.Tuple([*call.args], ast.Load()))})"
    if asked in base.facts and not call.keywords:
        return base
    facts = base.facts & {"dense", "strided", "contiguous"} | {asked}
    if asked == "contiguous":
        facts = base.facts - STRIDED | DENSE | {asked}
    cause = Cause.RESHAPED if name == "contiguous" and "dense" in base.facts else Cause.CONVERTED
    if any(owner.cause is Cause.SELECTED for owner in base.owners):
        cause = Cause.CONVERTED
    return fresh(call, cause, replace(base, facts=facts))


def _computed(call: ast.Call, name: str, base: Value, others: int) -> Value | None:
    """An operation that gives new memory, as a method or a function. `others` counts the arguments after the first."""
    along_dim = bool(others or any(word.arg in ("dim", "axis") for word in call.keywords))
    like = Value(base.kind, base.scalar)
    if name in names.FACTORIES and name.startswith("new_"):
        return fresh(call, Cause.FACTORY, Value(Kind.TENSOR, facts=DENSE))
    if name in names.SELECTIONS and (base.strided or name in names.ONLY_TENSORS):
        return fresh(call, Cause.SELECTED, like)
    if name in names.COPIES or name in names.ARITHMETIC or name in names.PREDICATES:
        return fresh(call, Cause.COMPUTED, like)
    if name == "nonzero" and any(word.arg == "as_tuple" for word in call.keywords):
        return Value(Kind.TENSOR, parts=(TENSOR,))  # A tuple of index tensors, which selects as they do.
    if name in names.INDEX_LISTS:
        return fresh(call, Cause.COMPUTED, Value(base.kind))
    if name in names.REDUCTIONS:
        # Along the only dimension of a vector, a reduction leaves none.
        return fresh(call, Cause.COMPUTED, Value(base.kind, scalar=not (along_dim and name in ("any", "all"))))
    if name == "topk" or (name == "sort" and base.kind is Kind.TENSOR):
        return container(Kind.TUPLE, [TENSOR, TENSOR])
    return None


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
    is_sequence = first.kind in (Kind.LIST, Kind.TUPLE) or bool(first.parts)
    is_plural = bool(call.args) and last_name(call.args[0]).endswith(("s", "list", "mask"))
    single = first.scalar if first.strided else not (is_sequence or is_plural or name == "from_numpy")
    if name in ("from_numpy", "as_tensor", "asarray") and not is_sequence:
        same = replace(first, kind=kind, scalar=single)
        return same if len(call.args) + len(call.keywords) == 1 else fresh(call, Cause.CONVERTED, same)
    if name in ("ascontiguousarray", "asfortranarray"):
        return fresh(call, Cause.CONVERTED, replace(first, kind=kind))
    if name in names.FACTORIES or name in ("array", "as_tensor", "asarray") or name.endswith("Tensor"):
        if name in ("tensor", "array"):
            scalar = single
        else:
            scalar = any(isinstance(size, ast.Tuple | ast.List) and not size.elts for size in call.args)
        facts = frozenset() if name.endswith("_like") else DENSE
        return fresh(call, Cause.FACTORY, Value(kind, scalar, facts, addresses=first.addresses))
    if name in names.JOINS:
        return fresh(call, Cause.COMPUTED, Value(kind))
    if name == "where" and len(arguments) == 1:
        return Value(kind, parts=(Value(kind),))  # A tuple of index tensors, which selects as they do.
    return method(call, name, replace(first, kind=kind), arguments[1:]) if name not in names.CONVERSIONS else None


def operation(node: ast.expr, operands: list[Value]) -> Value:
    """Arithmetic or a comparison."""
    if strided := [operand for operand in operands if operand.strided]:
        return fresh(node, Cause.COMPUTED, Value(strided[0].kind, all(operand.scalar for operand in strided)))
    kinds = {operand.kind for operand in operands}
    if kinds == {Kind.NUMBER}:
        return NUMBER
    if kinds <= {Kind.UNKNOWN, Kind.NUMBER}:
        is_mask = isinstance(node, ast.Compare) or any("mask" in operand.facts for operand in operands)
        return fresh(node, Cause.COMPUTED, Value(facts=frozenset({"mask"} if is_mask else ())))
    if isinstance(node, ast.BinOp) and Kind.LIST in kinds:
        return container(Kind.LIST, [part for operand in operands for part in operand.parts])
    return OTHER if isinstance(node, ast.BinOp) else NUMBER


def subscript(node: ast.Subscript, base: Value, index: Value, module: Module) -> Value:
    if base.kind not in (Kind.TENSOR, Kind.ARRAY, Kind.UNKNOWN) or base.parts:
        return _element(node, base)
    if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return Value(holds=base.holds)
    items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    values = (
        index.parts if isinstance(node.slice, ast.Tuple) and len(index.parts) == len(items) else [index] * len(items)
    )
    if any(_selects(item, value, base, module) for item, value in zip(items, values, strict=True)):
        return fresh(node, Cause.SELECTED, Value(base.kind))
    slices = [item for item in items if isinstance(item, ast.Slice)]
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


def _selects(node: ast.expr, index: Value, base: Value, module: Module) -> bool:
    """Whether this is an advanced index, whose result is a copy."""
    if index.strided:
        return not index.scalar
    if index.kind is Kind.LIST:
        return True  # No dict or list takes a list as its index.
    if index.kind is not Kind.UNKNOWN or not (base.strided or module.uses_torch or "numpy" in module.packages):
        return False
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert) and len(last_name(node.operand)) > 3:
        return True  # `items[~i]` counts from the end, but a longer name is a mask's.
    while isinstance(node, ast.UnaryOp | ast.BinOp) and isinstance(node.op, ast.Invert | ast.BitAnd | ast.BitOr):
        node = node.operand if isinstance(node, ast.UnaryOp) else node.left
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr in names.PREDICATES | {"bool", "nonzero", "argsort"}
    return "mask" in index.facts or bool(_INDEX_NAME.fullmatch(last_name(node)))
