"""One replay of the function under test: its plan, the call, and its outcome."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorsan.checker.layouts import DENSE, Layout
from tensorsan.checker.sample import ORDINARY_FLOATS, Sample, tensors_in
from tensorsan.checker.variants import Variant, build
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
    variant: Variant | None = None  # Other sizes, dtypes or values than the sample's.
    of_reference: bool = False  # The reference is called in place of the function.
    through: tuple[str, ...] | None = None  # The results that backward starts from, if not all that it can.
    noise: tuple[int, float] | None = None  # A seed, and the relative error that the inputs get.
    shares_process: bool = False  # It may run where others have, which saves a fork and any compiling.
    widened: bool = False  # The inputs are converted to float64.


@dataclass
class Outcome:
    returned: list[Any] = field(default_factory=list)  # Dense copies on the CPU, and numbers.
    labels: list[str] = field(default_factory=list)  # Where each is in the result, such as "[0]".
    arguments: list[Any] = field(default_factory=list)  # As the call left them.
    gradients: list[Any] = field(default_factory=list)  # One for each tensor among the arguments, or none at all.
    changed: tuple[int, ...] = ()
    untouched: list[Any] = field(
        default_factory=list
    )  # For each argument, a mask of the elements that kept their bits.
    through: tuple[str, ...] = ()  # The labels of the results that have a gradient.
    outputs: list[Any] = field(default_factory=list)  # Meta tensors like those that backward starts from.
    uninitialized: tuple[int, int] | None = None  # An output, and how many of its elements are uninitialized.
    raised: str | None = None
    ended: str | None = None  # How the process died.
    is_isolated: bool = True  # No earlier replay can have left anything behind.
    is_last: bool = False  # Nothing can run after it.
    imported: list[str] = field(default_factory=list)  # The parts of torch and Triton that the call had to import.
    seconds: float = 0  # Of processor time.
    findings: list[Finding] = field(default_factory=list)


def _lay_out(tensor: Any, plan: Plan, is_chosen: bool) -> Any:
    if not is_chosen or not plan.layout.applies(tensor):
        return DENSE.apply(tensor)
    laid_out = plan.layout.apply(DENSE.apply(tensor))
    return DENSE.apply(laid_out) if plan.as_reference else laid_out


def _disturbed(tensor: Any, seed: int, error: float) -> Any:
    """The same seed with the opposite error moves each value the other way, so one of the two crosses a threshold."""
    if not tensor.is_floating_point():
        return tensor
    noise = torch.empty(tensor.shape, dtype=torch.float64, device="cpu")
    noise.uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))
    moved = (tensor.double() * (1 + error * (noise + noise.sign()).to(tensor.device))).to(tensor.dtype)
    return torch.where(moved.isfinite(), moved, tensor)


def _inputs(sample: Sample, plan: Plan) -> list[Any]:
    inputs = []
    for index, (original, tensor) in enumerate(zip(sample.tensors, build(sample, plan.variant), strict=True)):
        for dimension in (dimension for owner, dimension in plan.emptied if owner == index):
            tensor = tensor.narrow(dimension, 0, 0)
        if plan.noise:
            tensor = _disturbed(tensor, plan.noise[0] * len(sample.tensors) + index, plan.noise[1])
        if plan.widened and tensor.is_floating_point():
            tensor = tensor.double()
        tensor = _lay_out(tensor.to(original.device), plan, index in plan.chosen and not plan.of_gradient).detach()
        wants = original.requires_grad if sample.asks_for_gradients else tensor.is_floating_point()
        inputs.append(tensor.requires_grad_(plan.backward and wants))
    return inputs


def _kept(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return DENSE.apply(value.detach().cpu()) if value.layout == torch.strided else None
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufc":
        return torch.tensor(value.copy()) if value.shape else value.item()
    return value if isinstance(value, (int, float, complex)) else None


def _gradient_for(output: Any, plan: Plan) -> Any:
    values = torch.arange(output.numel(), device=output.device).remainder(13).add(1).view(output.shape).to(output.dtype)
    return _lay_out(values, plan, plan.of_gradient)


def replay(sample: Sample, plan: Plan, watched: Callable[[], AbstractContextManager[None]]) -> Outcome:
    """It may crash the process. `watched` is entered around the function and around its backward."""
    outcome, function, started = Outcome(), sample.function, time.process_time()
    known = len(sys.modules)
    if plan.of_reference and sample.reference:
        function, watched = sample.reference, contextlib.nullcontext
    integers = plan.variant.integers if plan.variant else sample.integers
    with warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            for _ in range(1 + plan.twice):
                inputs = _inputs(sample, plan)
                before = [_kept(tensor) for tensor in inputs]
                with watched():
                    result = sample.call(function, inputs, integers)
            leaves = {_label(keys): leaf for keys, leaf in nested.leaves(result) if leaf is not None}
            results = tensors_in(result)
            ends = {label: leaf for label, leaf in leaves.items() if tensors_in(leaf) and leaf.requires_grad}
            ends = {label: leaf for label, leaf in ends.items() if plan.through is None or label in plan.through}
            outputs, outcome.through = list(ends.values()), tuple(ends)
            outcome.returned, outcome.labels = [_kept(leaf) for leaf in leaves.values()], list(leaves)
            outcome.arguments = [_kept(tensor) for tensor in inputs]
            outcome.outputs = [torch.empty(output.shape, dtype=output.dtype, device="meta") for output in outputs]
            if outputs and (sources := [tensor for tensor in inputs if tensor.requires_grad]):
                given = [_gradient_for(output, plan) for output in outputs]
                with watched():
                    gradients = torch.autograd.grad(outputs, sources, given, allow_unused=True)
                remaining = iter(gradients)
                outcome.gradients = [_kept(next(remaining)) if tensor.requires_grad else None for tensor in inputs]
                results += tensors_in(gradients)
        except Exception as error:
            return Outcome(raised=f"{type(error).__name__}: {error}")
    counts = [] if plan.of_reference else [_unwritten(tensor, before, watched) for tensor in results]
    outcome.uninitialized = next(((index, count) for index, count in enumerate(counts) if count), None)
    outcome.untouched = [_untouched(then, now) for then, now in zip(before, outcome.arguments, strict=True)]
    outcome.changed = tuple(index for index, mask in enumerate(outcome.untouched) if not mask.all())
    outcome.imported = [name for name in list(sys.modules)[known:] if name.startswith(("torch.", "triton."))]
    outcome.seconds = time.process_time() - started
    return outcome


def _unwritten(tensor: Any, inputs: list[Any], watched: Callable[[], AbstractContextManager[None]]) -> int:
    """Triton's interpreter copies each storage onto itself, which counts as writing it. The pattern is still there."""
    count = uninitialized.count(tensor)
    if count or tensor.is_cuda or tensor.dtype not in (*ORDINARY_FLOATS, torch.int64, torch.int32):
        return count
    with watched():
        probe = torch.empty(16, dtype=tensor.dtype, device="cpu")
    if not uninitialized.count(probe):
        return 0

    def matches(values: Any) -> int:
        return int((bits(values.detach()) == bits(probe)[0]).all(1).sum()) if values.dtype == probe.dtype else 0

    return 0 if any(map(matches, inputs)) else matches(tensor)


def _label(keys: tuple[Any, ...]) -> str:
    return "".join(f"[{key!r}]" for key in keys)


def bits(tensor: Any) -> Any:
    """Its bytes, with a row for each element."""
    flat = tensor.resolve_conj().resolve_neg().reshape(-1)
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).view(len(flat), tensor.element_size())


def _untouched(before: Any, after: Any) -> Any:
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return torch.zeros(1, dtype=torch.bool, device="cpu")
    return (bits(before) == bits(after)).all(1)
