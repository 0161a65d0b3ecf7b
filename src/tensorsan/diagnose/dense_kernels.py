"""torch's own kernels that walk their tensors' memory without looking at sizes or strides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorsan.diagnose import words
from tensorsan.diagnose.claim import CALL, Claim, Memory
from tensorsan.geometry import View
from tensorsan.grammar import article

OPTIMIZER_LISTS = {
    "grads": "gradient",
    "exp_avgs": "exp_avg",
    "exp_avg_sqs": "exp_avg_sq",
    "max_exp_avg_sqs": "max_exp_avg_sq",
    "momentum_buffer_list": "momentum buffer",
    "state_sums": "sum",
}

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


def fused_optimizer(name: str, arguments: dict[str, Any], memory: Memory) -> Claim | None:
    for key, role in OPTIMIZER_LISTS.items():
        for parameter, other in zip(arguments["self"], arguments.get(key) or [], strict=False):
            is_pair = isinstance(parameter, View) and isinstance(other, View) and parameter.numel
            if is_pair and (claim := _mismatch(parameter, other, role)):
                return claim
    return None


def _mismatch(parameter: View, other: View, role: str) -> Claim | None:
    pair = f"{article(parameter)} parameter"
    if other.numel < parameter.numel:
        return Claim(
            "out-of-bounds-read" if role == "gradient" else "out-of-bounds-write",
            f"{CALL} steps {pair} whose {role} is only {other}, and so runs past its end",
            "in this call",
            "the state is from a smaller model: resize it to match the parameter, or start this parameter's state anew",
            other,
        )
    if parameter.is_dense and _same_order(parameter, other):
        return None
    odd = other if parameter.is_contiguous else parameter
    if other.sizes != parameter.sizes:
        problem = f"whose {role} is {other}"
    else:
        problem = f"with strides {parameter.steps} whose {role} has strides {other.steps}"
    return Claim(
        "strides-ignored",
        f"{CALL} steps {pair} {problem}, and takes both in memory order",
        "in this call",
        f"give the parameter and its {role} the same dense layout, as with `.contiguous()`, or use `fused=False`",
        odd,
        draws=True,
    )


def _views(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    for item in value if isinstance(value, list) else ():
        yield from _views(item)


def gloo_collective(name: str, arguments: dict[str, Any], memory: Memory) -> Claim | None:
    raw = [view for key in GLOO_RAW_ARGUMENTS[name] for view in _views(arguments.get(key))]
    partners = [view for key in ("input_tensors", "input") for view in _views(arguments.get(key))]
    for view in raw:
        # A permuted tensor is fine where the other side is permuted alike, except that reduce copies one side.
        is_mismatched = any(
            other.is_dense and not _same_order(view, other) and other.sizes == view.sizes for other in partners
        )
        if not view.is_dense or is_mismatched or (name == "c10d::reduce_" and not view.is_contiguous):
            odd = view if not view.is_contiguous else next(other for other in partners if not other.is_contiguous)
            return Claim(
                "strides-ignored",
                f"{CALL} treats {article(words.layout(odd))} {odd} tensor as if it were contiguous",
                "in this call",
                "pass a contiguous tensor to the collective, and copy the result into the view afterwards",
                odd,
                ["gloo sends and receives the memory from the view's first element on, whatever the strides"],
                draws=True,
            )
    return None
