"""torch's own kernels that walk their tensors' memory without looking at sizes or strides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tensorsan.events import Operand, OperandsEvent
from tensorsan.geometry import View
from tensorsan.rules.indices import Arguments, Memory

# The lists that a fused optimizer walks in step with its parameters. It writes to all but the gradients.
OPTIMIZER_LISTS = ("grads", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs", "momentum_buffer_list", "state_sums")

# The arguments that gloo takes as plain memory. It copies the others, or refuses them.
GLOO_RAW_ARGUMENTS = {
    "c10d::allreduce_": ("tensors",),
    "c10d::broadcast_": ("tensors",),
    "c10d::reduce_": ("tensors",),
    "c10d::scatter_": ("output_tensors", "input_tensors"),
    "c10d::reduce_scatter_": ("output_tensors",),
    "c10d::alltoall_base_": ("output",),
}


def _same_order(a: View, b: View) -> bool:
    if a.sizes != b.sizes:
        return a.is_contiguous and b.is_contiguous
    return all(size == 1 or x == y for size, x, y in zip(a.sizes, a.steps, b.steps, strict=True))


def _operand(arguments: Arguments, name: str, view: View) -> Operand:
    return Operand(position=list(arguments).index(name), name=name, view=view)


def fused_optimizer(name: str, arguments: Arguments, memory: Memory) -> OperandsEvent | None:
    """The operands are a parameter, and the gradient or state that does not match it."""
    for key in OPTIMIZER_LISTS:
        for parameter, other in zip(arguments["self"], arguments.get(key) or [], strict=False):
            if not (isinstance(parameter, View) and isinstance(other, View) and parameter.numel):
                continue
            if other.numel < parameter.numel:
                kind = "out-of-bounds-read" if key == "grads" else "out-of-bounds-write"
            elif not (parameter.is_dense and _same_order(parameter, other)):
                kind = "strides-ignored"
            else:
                continue
            pair = [_operand(arguments, "self", parameter), _operand(arguments, key, other)]
            return OperandsEvent(kind=kind, operands=pair)
    return None


def _views(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    for item in value if isinstance(value, list) else ():
        yield from _views(item)


def _operands(arguments: Arguments, names: Iterable[str]) -> list[Operand]:
    return [_operand(arguments, name, view) for name in names for view in _views(arguments.get(name))]


def gloo_collective(name: str, arguments: Arguments, memory: Memory) -> OperandsEvent | None:
    """The one operand is the tensor that is not contiguous."""
    partners = _operands(arguments, ("input_tensors", "input"))
    for raw in _operands(arguments, GLOO_RAW_ARGUMENTS[name]):
        view = raw.view
        # A permuted tensor is fine where the other side is permuted alike, except that reduce copies one side.
        is_mismatched = any(
            other.view.is_dense and other.view.sizes == view.sizes and not _same_order(view, other.view)
            for other in partners
        )
        if not view.is_dense or is_mismatched or (name == "c10d::reduce_" and not view.is_contiguous):
            odd = next(operand for operand in (raw, *partners) if not operand.view.is_contiguous)
            return OperandsEvent(kind="strides-ignored", operands=[odd])
    return None
