"""Decides whether a compiled call's values differ from eager mode's by more than rounding.

The reference is a run in float64. A value passes if it is about as near to that as eager mode's is, or as runs with
made-up rounding errors are. Those show what is ill-conditioned: a sum that cancels, or a threshold that is nearly met.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorsan.events import Aspect, Mismatch, Role
from tensorsan.watch.compiled import arithmetic
from tensorsan.watch.compiled.graph import Graph, Step
from tensorsan.watch.compiled.snapshot import Snapshot
from tensorsan.watch.compiled.tensors import dtype_name, gpu_of, is_plain, view_of, widened

MARGIN = 4  # Times the error of eager mode or of a noisy run.
NOISY_PAIRS = 3

Key = tuple[Role, int]  # With the place among the graph's results or inputs.
Values = dict[Key, Any]


@dataclass
class Verdict:
    key: Key | None = None
    mismatch: Mismatch | None = None
    writers: dict[int, int] = field(default_factory=dict)  # For each input that changes, the last step that does it.
    by_chance: bool = False  # Some values could not be compared.


def values_of(results: Sequence[Any], inputs: Sequence[Any]) -> Values:
    """A number counts as a tensor."""
    values = {(Role.WRITE, place): each for place, each in enumerate(inputs) if is_plain(each)}
    for place, each in enumerate(results):
        value = (
            torch.tensor(each, dtype=torch.float64 if type(each) is float else None)
            if type(each) in (int, float, bool)
            else each
        )
        values |= {(Role.RESULT, place): value} if is_plain(value) else {}
    return {key: value.detach() for key, value in values.items()}


def gradients_of(results: Sequence[Any], sources: Sequence[Any], cotangents: dict[int, Any]) -> Values:
    wanted = {place: each for place, each in enumerate(sources) if is_plain(each) and each.requires_grad}
    ends = {place: results[place] for place in cotangents if results[place].requires_grad}
    given = [cotangents[place].to(end.dtype) for place, end in ends.items()]
    found = (
        torch.autograd.grad(
            list(ends.values()), list(wanted.values()), given, allow_unused=True, materialize_grads=True
        )
        if ends
        else ()
    )
    return {(Role.GRADIENT, place): gradient for place, gradient in zip(wanted, found, strict=False)}


class Judge:
    """With `cotangents`, by the places of results, it is about gradients. Otherwise it is about results and writes."""

    def __init__(self, graph: Graph, snapshot: Snapshot, cotangents: dict[int, Any] | None = None) -> None:
        self._graph, self._snapshot, self._cotangents = graph, snapshot, cotangents
        self._verdict = Verdict()

    def _run(self, mode: Any) -> Values:
        with self._snapshot.modes.restored():
            inputs, sources = self._snapshot.copies(precise=isinstance(mode, arithmetic.Precise))
            tensors = {place: each for place, each in enumerate(inputs) if is_plain(each) and not each.is_inference()}
            versions = {place: each._version for place, each in tensors.items()}

            def note_writes(step: Step, values: object) -> None:
                earlier = self._graph.steps[step.index - 1]
                for place, tensor in tensors.items() if earlier.writes or earlier.is_foreign else ():
                    if tensor._version != versions[place]:
                        versions[place], self._verdict.writers[place] = tensor._version, earlier.index

            with mode:
                results = self._graph.run(inputs, note_writes)
            note_writes(self._graph.steps[-1], None)
        if self._cotangents is None:
            return values_of(results, inputs)
        with mode:
            return gradients_of(results, sources, self._cotangents)

    def _try(self, mode: Any) -> Values:
        """Other dtypes or values may be refused."""
        with contextlib.suppress(Exception):
            return self._run(mode)
        return {}

    @functools.cached_property
    def _precise(self) -> Values:
        return self._try(arithmetic.Precise())

    @functools.cached_property
    def _noisy(self) -> list[Values]:
        return [self._try(arithmetic.Noisy(seed, sign)) for seed in range(NOISY_PAIRS) for sign in (1, -1)]

    def judge(self, compiled: Values) -> Verdict:
        plain = arithmetic.Plain()
        eager = self._run(plain)
        for key in sorted(compiled.keys() & eager.keys(), key=lambda key: (key[0].value, key[1])):
            if plain.is_by_chance(eager[key]):
                self._verdict.by_chance = True
            elif mismatch := self._compare(key, compiled[key], eager[key]):
                mismatch.view, mismatch.device = view_of(compiled[key]), gpu_of(compiled[key])
                self._verdict.key, self._verdict.mismatch = key, mismatch
                break
        return self._verdict

    def _compare(self, key: Key, compiled: Any, eager: Any) -> Mismatch | None:
        found = functools.partial(Mismatch, role=key[0], name="", backend="")
        if compiled.dtype != eager.dtype:
            return found(aspect=Aspect.DTYPE, compiled=dtype_name(compiled), eager=dtype_name(eager))
        if compiled.shape == eager.shape and _equal(compiled, eager).all():
            return None
        precise = self._precise.get(key, eager)
        if compiled.shape == eager.shape == precise.shape and not _outliers(compiled, precise, [eager])[0].any():
            return None
        samples = [eager, *(each[key] for each in self._noisy if key in each)]
        if any(each.shape != eager.shape for each in (*samples, precise)) or len(samples) <= NOISY_PAIRS:
            self._verdict.by_chance = True
            return None
        if compiled.shape != eager.shape:
            return found(aspect=Aspect.SIZES, compiled=str(list(compiled.shape)), eager=str(list(eager.shape)))
        outliers, errors = _outliers(compiled, precise, samples)
        if not outliers.any():
            return None
        worst = torch.where(outliers, errors, -1).argmax()
        index = tuple(map(int, torch.unravel_index(worst, compiled.shape))) if compiled.ndim else ()
        mismatch = found(
            index=list(index), elements=int(outliers.sum()), compiled=_text(compiled[index]), eager=_text(eager[index])
        )
        if precise.dtype != eager.dtype:
            mismatch.precise = _text(precise[index])
        if (eager.is_floating_point() or eager.is_complex()) and widened(eager[index]).isfinite():
            mismatch.rounding = (
                f"{max(float((widened(each[index]) - widened(precise[index])).abs()) for each in samples):.2g}"
            )
        return mismatch


def _equal(first: Any, second: Any) -> Any:
    first, second = widened(first), widened(second)
    return (first == second) | (first.isnan() & second.isnan())


def _outliers(compiled: Any, precise: Any, samples: Sequence[Any]) -> tuple[Any, Any]:
    """Which elements are further from `precise` than the samples can explain, and how far each is."""
    differs = ~_equal(compiled, precise) & ~_equal(compiled, samples[0])
    if not (compiled.is_floating_point() or compiled.is_complex()):
        is_steady = all(bool(_equal(each, precise).all()) for each in samples)
        return differs & is_steady, torch.ones_like(differs, dtype=torch.float32)
    step = torch.finfo(compiled.dtype).eps
    compiled, precise, *samples = map(widened, (compiled, precise, *samples))
    is_finite = precise.isfinite()
    # Errors count against the element and a typical one, so neither tiny elements nor huge ones set the standard.
    sizes = precise.abs()[is_finite & (precise != 0)]
    scale = precise.abs() + (sizes.median() if sizes.numel() else 1)
    errors = ((compiled - precise).abs() / scale).nan_to_num(nan=torch.inf, posinf=torch.inf)
    allowed = step
    for sample in samples:
        # An element that overflows in one run and not in another, or that nothing wrote, can be anything.
        is_alike = _equal(sample, precise) | (sample.isfinite() & is_finite)
        differs &= is_alike if len(samples) > 1 else True
        allowed = max(allowed, float(torch.where(is_alike & is_finite, (sample - precise).abs() / scale, 0).max()))
    return differs & (errors > MARGIN * allowed), errors


def _text(value: Any) -> str:
    number = value.item()
    return f"{number:.7g}" if isinstance(number, (float, complex)) else str(number)
