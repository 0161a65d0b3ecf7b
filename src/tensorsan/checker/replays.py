"""One replay of the function under test: its plan, the call, and its outcome."""

from __future__ import annotations

import contextlib
import dataclasses
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from tensorsan.checker import layouts, results
from tensorsan.checker.layouts import DENSE, Layout
from tensorsan.checker.results import kept
from tensorsan.checker.sample import Sample
from tensorsan.checker.variants import Variant, build
from tensorsan.finding import Finding, Unchecked
from tensorsan.watch.torch import uninitialized

UNFINISHED = "did not finish"
NOISE_SEEDS = 3
SEED = 0x7E4505  # None that a function would set itself.


class StrideArguments(NamedTuple):
    """`length` integers in a row, from the `first` on, that get a tensor's leading strides."""

    tensor: int
    first: int
    length: int


@dataclass(frozen=True)
class Plan:
    layout: Layout = DENSE
    chosen: tuple[int, ...] = ()  # The tensors that get the layout.
    as_control: bool = False  # They get the layout's values, but not its strides.
    keeps_order: bool = False  # The others have their dimensions in memory as the sample's are.
    strides: tuple[StrideArguments, ...] = ()
    cut: tuple[tuple[int, int], ...] = ()  # The (tensor, dimension) pairs that are cut to `length`.
    length: int = 0
    backward: bool = False
    of_gradient: bool = False  # The layout is for the gradients that backward is given.
    calls: int = 1  # The last one counts.
    variant: Variant | None = None  # Other sizes, dtypes or values than the sample's.
    ramped: tuple[int, ...] = ()  # As in a variant, if there is none.
    of_reference: bool = False  # The reference is called in place of the function.
    through: tuple[str, ...] | None = None  # The results that backward starts from, if not all that it can.
    noise: tuple[int, float] | None = None  # A seed, and the relative error that the inputs get.
    shares_process: bool = False  # It may run where others have, which saves a fork and any compiling.
    widened: bool = False  # The inputs are converted to float64.

    def arguments(self, sample: Sample) -> Variant:
        return self.variant or dataclasses.replace(Variant.of(sample), ramped=self.ramped)

    def with_noise(self, error: float) -> list[Plan]:
        noises = [(seed, sign * error) for seed in range(NOISE_SEEDS) for sign in (1, -1)]
        return [dataclasses.replace(self, noise=noise) for noise in noises]


@dataclass
class Outcome:
    returned: list[Any] = field(default_factory=list)  # Dense copies on the CPU, and numbers.
    labels: list[str] = field(default_factory=list)  # Where each is in the result, such as "[0]".
    arguments: list[Any] = field(default_factory=list)  # As the call left them.
    gradients: list[Any] = field(default_factory=list)  # One for each tensor among the arguments, or none at all.
    changed: tuple[int, ...] = ()
    untouched: list[Any] = field(default_factory=list)  # For each argument, a mask of the elements that it kept.
    through: tuple[str, ...] = ()  # The labels of the results that have a gradient.
    outputs: list[Any] = field(default_factory=list)  # Meta tensors like those that backward starts from.
    has_own_backward: bool = False
    is_seeded: bool = False  # It has set the seed of torch's generator.
    uninitialized: int = 0  # How many elements, in the first result or gradient that has any.
    raised: str | None = None
    ended: str | None = None  # How the process died.
    is_isolated: bool = True  # No earlier replay can have left anything behind.
    is_last: bool = False  # Nothing can run after it.
    imported: list[str] = field(default_factory=list)  # The parts of torch and Triton that the call had to import.
    seconds: float = 0  # Of processor time.
    findings: list[Finding] = field(default_factory=list)
    gaps: list[Unchecked] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return bool(self.findings or self.ended or self.uninitialized)

    @property
    def has_passed(self) -> bool:
        return not self.has_failed and not self.raised

    @property
    def inputs(self) -> list[Any]:
        return [each for index, each in enumerate(self.arguments) if index not in self.changed]

    @property
    def produced(self) -> list[Any]:
        return [*self.returned, *self.arguments, *self.gradients]


class _Intermediate(torch.autograd.Function):  # type: ignore[misc]
    """Gives `source` the gradient of a tensor. Unlike a leaf, that tensor may then be changed in place."""

    @staticmethod
    def forward(ctx: Any, source: Any, hidden: list[Any]) -> Any:
        ctx.set_materialize_grads(False)
        return hidden[0]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, None]:
        return gradient, None


@contextlib.contextmanager
def same_random_numbers(devices: Sequence[int] = ()) -> Iterator[None]:
    """Each replay draws the same ones, and the generators are left as they were."""
    numpy = sys.modules.get("numpy.random")
    with torch.random.fork_rng(devices), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        if numpy:
            restore.callback(numpy.set_state, numpy.get_state(legacy=False))
        random.seed(SEED)
        torch.default_generator.manual_seed(SEED)
        yield


def _lay_out(tensor: Any, plan: Plan, is_chosen: bool, usual: Layout = DENSE) -> Any:
    tensor = DENSE.apply(tensor)
    if is_chosen and plan.layout.applies(tensor):
        tensor = plan.layout.apply(tensor)
        if not plan.as_control:
            return tensor
        tensor = DENSE.apply(tensor)
    return tensor if usual is DENSE else usual.apply(tensor)


def _disturbed(tensor: Any, seed: int, error: float, keeps_whole_part: bool) -> Any:
    """The same seed with the opposite error moves each value the other way, so one of the two crosses a threshold."""
    if not tensor.is_floating_point() or tensor.element_size() == 1 or bool(((tensor == 0) | (tensor == 1)).all()):
        return tensor  # Codes and masks are exact.
    noise = torch.empty(tensor.shape, dtype=torch.float64, device="cpu")
    noise.uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))
    errors = error * (noise + noise.sign())
    if keeps_whole_part and torch.equal(tensor, tensor.trunc()):  # It breaks ties, and each stays the index that it is.
        errors += 2 * abs(error)
    moved = (tensor.double() * (1 + errors.to(tensor.device))).to(tensor.dtype)
    return torch.where(moved.isfinite(), moved, tensor)


def _inputs(sample: Sample, plan: Plan) -> tuple[list[Any], list[Any]]:
    """The tensors to pass, and for each the leaf that gets its gradient, or None."""
    inputs, sources = [], []
    for index, (original, tensor) in enumerate(zip(sample.tensors, build(sample, plan.arguments(sample)), strict=True)):
        for dimension in (dimension for owner, dimension in plan.cut if owner == index):
            tensor = tensor.narrow(dimension, 0, plan.length)
        if plan.noise:
            tensor = _disturbed(
                tensor, plan.noise[0] * len(sample.tensors) + index, plan.noise[1], not plan.of_reference
            )
        if plan.widened and tensor.is_floating_point():
            tensor = tensor.double()
        usual = layouts.like(original) if plan.keeps_order else DENSE
        tensor = _lay_out(tensor.to(original.device), plan, index in plan.chosen, usual).detach()
        wants = original.requires_grad if sample.asks_for_gradients else tensor.is_floating_point()
        source = tensor.detach().requires_grad_() if plan.backward and wants else None
        inputs.append(tensor if source is None else _Intermediate.apply(source, [tensor]))
        sources.append(source)
    return inputs, sources


def _integers(sample: Sample, plan: Plan, inputs: list[Any]) -> list[int]:
    integers = list(plan.arguments(sample).integers)
    for tensor, first, length in plan.strides:
        integers[first : first + length] = inputs[tensor].stride()[:length]
    return integers


def _gradient_for(output: Any, plan: Plan) -> Any:
    values = torch.arange(output.numel(), device=output.device).remainder(13).add(1).view(output.shape).to(output.dtype)
    return _lay_out(values, plan, plan.of_gradient)


def replay(sample: Sample, plan: Plan, watched: Callable[[], AbstractContextManager[None]]) -> Outcome:
    """It may crash the process. `watched` is entered around the function and around its backward."""
    outcome, function, started = Outcome(), sample.function, time.process_time()
    known = len(sys.modules)
    if plan.of_reference and sample.reference:
        function, watched = sample.reference, contextlib.nullcontext
    with warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            for _ in range(plan.calls):
                inputs, sources = _inputs(sample, plan)
                before, starts = [kept(tensor) for tensor in inputs], [tensor.grad_fn for tensor in inputs]
                integers = _integers(sample, plan, inputs)
                with watched():
                    result = sample.call(function, inputs, integers)
            leaves = results.leaves(result)
            tensors = {label: leaf for label, leaf in leaves.items() if results.has_values(leaf)}
            ends = {label: leaf for label, leaf in tensors.items() if leaf.requires_grad}
            ends = {label: leaf for label, leaf in ends.items() if plan.through is None or label in plan.through}
            outputs, outcome.through, made = list(ends.values()), tuple(ends), list(tensors.values())
            outcome.returned, outcome.labels = [kept(leaf) for leaf in leaves.values()], list(leaves)
            outcome.arguments = [kept(tensor) for tensor in inputs]
            outcome.outputs = [torch.empty(output.shape, dtype=output.dtype, device="meta") for output in outputs]
            if outputs and (wanted := [source for source in sources if source is not None]):
                outcome.has_own_backward = results.has_own_backward(outputs, starts)
                given = [_gradient_for(output, plan) for output in outputs]
                with watched():
                    gradients = torch.autograd.grad(outputs, wanted, given, allow_unused=True)
                remaining = iter(gradients)
                outcome.gradients = [None if source is None else kept(next(remaining)) for source in sources]
                made += filter(results.has_values, gradients)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # `sys.exit` and `pytest.skip` refuse too.
            return Outcome(raised=f"{type(error).__name__}: {error}".removesuffix(": "))
    outcome.is_seeded = torch.initial_seed() != SEED
    if not plan.of_reference:
        outcome.uninitialized = next(filter(None, map(uninitialized.count, made)), 0)
    outcome.untouched = [results.untouched(then, now) for then, now in zip(before, outcome.arguments, strict=True)]
    outcome.changed = tuple(index for index, mask in enumerate(outcome.untouched) if not mask.all())
    outcome.imported = [name for name in list(sys.modules)[known:] if name.startswith(("torch.", "triton."))]
    outcome.seconds = time.process_time() - started
    return outcome
