"""Tells the core what each operator does with its arguments, and runs the rules that some operators have."""

from __future__ import annotations

import json
from typing import Any

import torch

from tensorsan import wire
from tensorsan.events import Use
from tensorsan.geometry import View
from tensorsan.rules import indexing, refusals
from tensorsan.rules.operators import RULES
from tensorsan.watch import _core, evidence
from tensorsan.watch.codes import OperatorFlag, Returns
from tensorsan.watch.torch import dependence_facts, numeric_facts
from tensorsan.watch.torch import operator_facts as facts

RETURNS: dict[tuple[str, ...], Returns] = {
    (): Returns.NOTHING,
    ("bool",): Returns.NUMBER,
    ("&",): Returns.REFERENCE,
    ("number",): Returns.SCALAR,
    ("Tensor",): Returns.TENSOR,
    ("Tensor",) * 2: Returns.TWO_TENSORS,
    ("Tensor",) * 3: Returns.THREE_TENSORS,
}


def find_schema(name: str, overload: str) -> Any:
    return torch._C._get_schema(name, overload)


def find_operator(name: str, overload: str) -> Any:
    namespace, _, short = name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), short), overload or "default")


def split_arguments(name: str, overload: str, values: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments of a call, from a value for each parameter."""
    given = list(zip(find_schema(name, overload).arguments, values, strict=True))
    positional = tuple(value for parameter, value in given if not parameter.kwarg_only)
    return positional, {parameter.name: value for parameter, value in given if parameter.kwarg_only}


def is_defined_in_python(name: str) -> bool:
    return name in torch.library._defs


def name_foreign_method(method: Any) -> str | None:
    """Such as "Index.search", for a ScriptMethod of a C++ class that is not torch's own."""
    path, _, cls = method.raw_owner._type().qualified_name().rpartition(".")
    home, _, namespace = path.rpartition(".")
    is_foreign = home == "__torch__.torch.classes" and namespace not in (*facts.TORCH_NAMESPACES, "rnn", "xnnpack")
    return f"{cls}.{method.name}" if is_foreign else None


def describe_operator(name: str, overload: str) -> tuple[int, int, int, int, int, int, bytes, tuple[str, ...]] | None:
    """The flags, the places of `beta`, `dim` and the indices, the result, and each argument's use and name."""
    try:
        schema = find_schema(name, overload)
        full_name = f"{name}.{overload}" if overload else name
        composite = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CompositeImplicitAutograd")
    except RuntimeError:  # Known only to TorchScript.
        return None
    namespace, _, short = name.partition("::")
    names = tuple(argument.name for argument in schema.arguments)
    if namespace not in facts.TORCH_NAMESPACES:
        uses = [Use.UPDATE if _may_change(short, schema, each) else Use.READ for each in schema.arguments]
        return OperatorFlag.FOREIGN, 0, -1, -1, 0, Returns.UNKNOWN, _numbered(uses), names

    flags: int = sum(flag for flag, members in facts.FLAGS.items() if namespace == "aten" and short in members)
    flags |= OperatorFlag.COMPOSITE if composite else 0
    flags |= OperatorFlag.ASYNCHRONOUS if "c10d" in namespace else 0
    flags |= OperatorFlag.CHANGES_SAVED if any(part in short for part in facts.KEEP_STATISTICS) else 0
    flags |= OperatorFlag.REFUSES if indexing.indexing_of(name) else 0
    if rule := RULES.get(name):
        flags |= OperatorFlag.LAYOUT_RULE if rule.layouts_only else OperatorFlag.RULE
    if namespace == "aten":
        flags |= dependence_facts.flags_of(short, overload)
        uses = [_use(short, argument, composite) for argument in schema.arguments]
    else:
        uses = [Use.UNKNOWN] * len(names)
    beta = names.index("beta") if "beta" in names and short in facts.SCALED_BY_BETA else -1
    picks = short.rstrip("_") in facts.MOVES or short.rstrip("_") in facts.SELECTS
    positions = sum(1 << place for place, each in enumerate(names) if picks and each in facts.POSITION_ARGUMENTS)
    numeric = numeric_facts.flags_of(short, overload, flags) if namespace == "aten" else 0
    dim = names.index("dim") if "dim" in names else -1
    return flags, numeric, beta, dim, positions, _returns(schema), _numbered(uses), names


def _returns(schema: Any) -> Returns:
    kinds = tuple("&" if each.alias_info and each.alias_info.is_write else str(each.type) for each in schema.returns)
    return RETURNS.get(kinds, Returns.UNKNOWN)


def _numbered(uses: list[Use]) -> bytes:
    return bytes(map(list(Use).index, uses))


def _may_change(name: str, schema: Any, argument: Any) -> bool:
    if argument.alias_info:  # What the result may alias is not promised to stay as it is.
        return True
    # A schema that torch made up from a C++ signature has these names and cannot mark an output, so other signs count.
    is_inferred = all(each.name == f"_{position}" for position, each in enumerate(schema.arguments))
    says_so = name.endswith(("_", "_out")) or "inplace" in name
    return is_inferred and (says_so or not schema.returns or argument.type.kind() == "OptionalType")


def _use(name: str, argument: Any, composite: bool) -> Use:
    alias = argument.alias_info
    writes = alias is not None and alias.is_write
    if name in facts.METADATA_ONLY or name.endswith("_like") or name.startswith(("new_", "_new_")):
        return Use.METADATA
    if (alias is not None and not writes) or (writes and composite):
        return Use.METADATA  # A view, or the business of the operators inside.
    if composite:
        return Use.UNKNOWN
    if writes and argument.is_out:
        return Use.OVERWRITE

    family = name.rstrip("_").removeprefix("_foreach_")
    is_data = argument.name not in facts.POSITION_ARGUMENTS
    if family in facts.FILLS and argument.name == "self":
        return Use.OVERWRITE if writes else Use.METADATA
    if is_data and (family in facts.MOVES or name.endswith("_copy") or name.startswith("_sparse_")):
        return Use.PATCH if writes else Use.MOVE
    if is_data and family in facts.SELECTS:
        return Use.ACCUMULATE if writes else Use.SELECT
    return Use.UPDATE if writes else Use.READ


class _LiveMemory:
    def first_outside(self, view: View, low: int, high: int) -> int | None:
        return _core.first_outside(view.data, view.itemsize, view.sizes, view.strides, low, high) or None

    def integer(self, address: int, itemsize: int) -> int:
        return int.from_bytes(_core.memory(address, itemsize), "little", signed=True)


def on_operator(name: str, overload: str, values: list[Any]) -> bool:
    """Returns whether the operator's rule found anything."""
    names = [argument.name for argument in find_schema(name, overload).arguments]
    if not _rule_applies(name):
        return False
    found = RULES[name].check(name, dict(zip(names, with_views(values), strict=False)), _LiveMemory())
    if found:
        evidence.record(found)
    return found is not None


def explain_refusal(
    name: str, operands: list[dict[str, Any]], items: tuple[int, ...], integers: tuple[int, ...], is_last: bool
) -> bytes | None:
    """The fields of a `RefusedIndex`, if that is why the operator is raising an error."""
    if any(fields["is_broken"] for fields in operands):
        return None
    given = zip(operands, items, strict=True)
    arguments = [refusals.Argument(fields["position"], item, View(**fields["view"])) for fields, item in given]
    if not (found := refusals.explain(name, arguments, integers, _LiveMemory())):
        return None
    found.is_unexplained = is_last
    found.made, found.indexed_made = (
        evidence.site(_core.made_at(view.base)) for view in (found.indices, found.indexed)
    )
    return json.dumps(wire.encode(found)).encode()


def _rule_applies(name: str) -> bool:
    if "sparse" in name:  # If torch checks, it raises its own error, which the program may be waiting for.
        return not torch._C._check_sparse_tensor_invariants()
    if name.startswith("c10d::"):
        distributed = torch.distributed
        uses_gloo = distributed.is_initialized() and "gloo" in distributed.get_backend_config()
        moves_data = uses_gloo and (distributed.get_world_size() > 1 or "scatter" in name or "alltoall" in name)
        return bool(moves_data)
    return True


def with_views(values: list[Any]) -> list[Any]:
    """The core gives each tensor among an operator's arguments as the fields of a view."""
    return [View(**v) if isinstance(v, dict) else with_views(v) if isinstance(v, list) else v for v in values]
