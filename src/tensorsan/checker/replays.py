"""One replay of the function under test: its plan, the call, and its outcome."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorsan.checker.layouts import DENSE, Layout
from tensorsan.checker.sample import Sample, tensors_in
from tensorsan.finding import Finding
from tensorsan.watch import nested
from tensorsan.watch.torch import uninitialized

UNFINISHED = "did not finish"


@dataclass(frozen=True)
class Plan:
    layout: Layout = DENSE
    chosen: tuple[int, ...] = ()  # The tensors that get the layout.
    as_reference: bool = False  # They get the layout's values, but contiguously.
    emptied: tuple[tuple[int, int], ...] = ()  # (tensor, dimension) pairs that are cut to nothing.
    backward: bool = False
    of_gradient: bool = False  # The layout is for the gradients that backward is given.
    twice: bool = False


@dataclass
class Outcome:
    returned: list[Any] = field(default_factory=list)  # Dense copies on the CPU, and numbers.
    arguments: list[Any] = field(default_factory=list)  # As the call left them.
    gradients: list[Any] = field(default_factory=list)
    changed: tuple[int, ...] = ()
    outputs: list[Any] = field(default_factory=list)  # Meta tensors like those that backward starts from.
    uninitialized: tuple[int, int] | None = None  # An output, and how many of its elements are uninitialized.
    raised: str | None = None
    ended: str | None = None  # How the process died.
    findings: list[Finding] = field(default_factory=list)


def _lay_out(tensor: Any, plan: Plan, is_chosen: bool) -> Any:
    if not is_chosen or not plan.layout.applies(tensor):
        return DENSE.apply(tensor)
    laid_out = plan.layout.apply(DENSE.apply(tensor))
    return DENSE.apply(laid_out) if plan.as_reference else laid_out


def _varied(tensor: Any) -> Any:
    """A constant looks the same in every layout, so it would hide a mix-up. Zeros are left for use as outputs."""
    if not tensor.is_floating_point() or tensor.numel() < 2 or not bool((tensor == tensor.flatten()[0]).all()):
        return tensor
    ramp = torch.linspace(0.5, 1, tensor.numel(), device=tensor.device).view(tensor.shape)
    return (tensor * ramp).to(tensor.dtype)


def _inputs(sample: Sample, plan: Plan) -> list[Any]:
    inputs = []
    wants_any = any(tensor.requires_grad for tensor in sample.tensors)
    for index, original in enumerate(sample.tensors):
        tensor = _varied(original.detach())
        for dimension in (dimension for owner, dimension in plan.emptied if owner == index):
            tensor = tensor.narrow(dimension, 0, 0)
        tensor = _lay_out(tensor, plan, index in plan.chosen and not plan.of_gradient).detach()
        wants = original.requires_grad if wants_any else tensor.is_floating_point()
        inputs.append(tensor.requires_grad_(plan.backward and wants))
    return inputs


def _kept(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return DENSE.apply(value.detach().cpu()) if value.layout == torch.strided else None
    if type(value).__name__ == "ndarray" and value.dtype.kind in "biufc":
        return torch.tensor(value.copy())
    return value if isinstance(value, (int, float)) else None


def _gradient_for(output: Any, plan: Plan) -> Any:
    values = torch.arange(output.numel(), device=output.device).remainder(13).add(1).view(output.shape).to(output.dtype)
    return _lay_out(values, plan, plan.of_gradient)


def replay(sample: Sample, plan: Plan, watched: Callable[[], AbstractContextManager[None]]) -> Outcome:
    """It may crash the process. `watched` is entered around the function and around its backward."""
    outcome = Outcome()
    with warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            for _ in range(1 + plan.twice):
                inputs = _inputs(sample, plan)
                before = [_kept(tensor) for tensor in inputs]
                with watched():
                    result = sample.call(inputs)
            results = tensors_in(result)
            outputs = [tensor for tensor in results if tensor.requires_grad]
            outcome.returned = [_kept(leaf) for _, leaf in nested.leaves(result)]
            outcome.arguments = [_kept(tensor) for tensor in inputs]
            outcome.outputs = [torch.empty(output.shape, dtype=output.dtype, device="meta") for output in outputs]
            if outputs and (sources := [tensor for tensor in inputs if tensor.requires_grad]):
                given = [_gradient_for(output, plan) for output in outputs]
                with watched():
                    gradients = torch.autograd.grad(outputs, sources, given, allow_unused=True)
                outcome.gradients = [_kept(gradient) for gradient in gradients]
                results += tensors_in(gradients)
        except Exception as error:
            return Outcome(raised=f"{type(error).__name__}: {error}")
    counts = [uninitialized.count(tensor) for tensor in results]
    outcome.uninitialized = next(((index, count) for index, count in enumerate(counts) if count), None)
    pairs = enumerate(zip(before, outcome.arguments, strict=True))
    outcome.changed = tuple(index for index, (then, now) in pairs if not _same_bits(then, now))
    return outcome


def _same_bits(first: Any, second: Any) -> bool:
    def bits(tensor: Any) -> Any:
        return tensor.resolve_conj().resolve_neg().reshape(-1).view(torch.uint8)

    return first.shape == second.shape and (not first.numel() or torch.equal(bits(first), bits(second)))
