"""Tries other layouts, and tells a fault from rounding, a tie, chance, or strides that the caller has to pass."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from tensorsan.checker.comparison import Tolerance, as_tensor
from tensorsan.checker.gpu import REDZONE_BYTES
from tensorsan.checker.layouts import DENSE, GRADIENT_LAYOUTS, LAYOUTS
from tensorsan.checker.replays import Outcome, Plan, StrideArguments
from tensorsan.checker.sample import INDEX_DTYPES
from tensorsan.checker.trials import Trials, agree
from tensorsan.finding import Finding, Unchecked

MOST_GUESSES = 12  # At which integers are strides.


class Layouts:
    def __init__(self, trials: Trials, baseline: Outcome) -> None:
        self.trials, self.sample, self.baseline = trials, trials.sample, baseline
        # One faulty function differs in many layouts, and each is held against the same dense call.
        self._disturbed = functools.lru_cache(2)(self._run_disturbed)

    def plans(self) -> Iterator[Plan]:
        base, baseline = self.trials.base, self.baseline
        for layout in LAYOUTS:
            # Writing to an expanded tensor has no one right result.
            fitting = [i for i, tensor in enumerate(self.sample.tensors) if layout.applies(tensor)]
            fitting = [i for i in fitting if layout.keeps_values or i not in baseline.changed]
            for chosen in [(index,) for index in fitting] + [tuple(fitting)] * (len(fitting) > 1):
                yield dataclasses.replace(base, layout=layout, chosen=chosen)
        for layout in GRADIENT_LAYOUTS if baseline.gradients else ():
            if any(map(layout.applies, baseline.outputs)):
                yield dataclasses.replace(base, layout=layout, of_gradient=True)

    def faults(self, plan: Plan) -> list[Finding]:
        trials, control = self.trials, dataclasses.replace(plan, as_control=True)
        if plan.layout.keeps_values:
            control = dataclasses.replace(trials.base, variant=plan.variant)
        dense = self.baseline if control == trials.base else trials.replay(control)
        if not dense.has_passed:  # Expanded values may break a precondition.
            return []
        if not plan.layout.keeps_values and set(dense.changed) & set(plan.chosen):
            return []
        found = self._judge(plan, trials.replay(plan), control, dense)
        for guess in self._with_strides(plan) if found else ():
            if (outcome := trials.replay(guess)).has_passed and not self._judge(guess, outcome, control, dense):
                return []
        return found

    def _judge(self, plan: Plan, outcome: Outcome, control: Plan, dense: Outcome) -> list[Finding]:
        trials, name = self.trials, self.sample.function_name
        if not outcome.has_passed or not trials.is_deterministic:
            return trials.faults(outcome)
        if set(dense.changed) & set(plan.chosen) and not outcome.changed:
            advice = "it writes to its own `.contiguous()` copy: have it `copy_` that back"
            finding = trials.finding("lost-write", f"{name} no longer writes to its argument", advice)
        elif (place := self._first_difference(plan, outcome, control, dense)) is None:
            return []
        else:
            message = f"{name} gives another result for the same values"
            if place >= len(dense.returned) + len(dense.arguments):
                message = f"the backward of {name} gives another gradient for the same values"
            finding = trials.finding("strides-ignored", message, plan.layout.advice)
        return [finding]

    def _first_difference(self, plan: Plan, outcome: Outcome, control: Plan, dense: Outcome) -> int | None:
        """Its place among all that the call has produced."""
        mine, right, first_argument = outcome.produced, dense.produced, len(dense.returned)
        if len(mine) != len(right):
            return 0
        wrong = [place for place, value in enumerate(mine) if not agree(value, right[place])]
        # An expanded tensor is full of ties, which a sort or a maximum may break either way.
        results = [mine[place] for place in wrong if place < first_argument]
        if not plan.layout.keeps_values and results and all(getattr(r, "dtype", 0) in INDEX_DTYPES for r in results):
            return None
        # Only another layout may need a workspace, to make a dense copy in.
        extra = [i for i in outcome.changed if i not in (*dense.changed, *plan.chosen)]
        scratch = [first_argument + i for i in extra if self.trials.is_output(i, self.baseline, is_scratch=True)]
        wrong = [place for place in wrong if place not in scratch]
        if not wrong:
            return None
        if dense.is_seeded:
            why = f"{self.sample.function_name} sets a seed, and random numbers may be dealt out in memory order"
            self.trials.unchecked.append(Unchecked("the values of results in other layouts", why))
            return None
        tolerance = Tolerance(
            dense.inputs, [each.dtype for each in dense.arguments], self.sample.is_on_gpu, has_floor=False
        )

        def is_rounding(place: int) -> bool:
            def others() -> list[Any]:
                runs = [run.produced for run in self._disturbed(control, tolerance.error)]
                return [as_tensor(run[place]) for run in runs if len(run) == len(right) and run[place] is not None]

            if mine[place] is None or right[place] is None:
                return False
            actual, expected = as_tensor(mine[place]), as_tensor(right[place])
            return actual.dtype == expected.dtype and not tolerance.difference(actual, expected, others)

        place = next(itertools.filterfalse(is_rounding, wrong), None)
        return place if place is not None and self.trials.stays_deterministic(control, dense) else None

    def _run_disturbed(self, control: Plan, error: float) -> list[Outcome]:
        # A plan with another layout cannot be sent to a process that is already running.
        plans = dataclasses.replace(control, shares_process=control.layout is DENSE).with_noise(error)
        return [outcome for outcome in map(self.trials.replay, plans) if outcome.has_passed]

    def _with_strides(self, plan: Plan) -> Iterator[Plan]:
        """The plan with new values for integers that repeat a tensor's strides, or all but its last."""
        variant, choices = plan.arguments(self.sample), []
        # What looks like the stride of a row may be its length, and too great a length must stay within a red zone.
        left_out = (0,) if self.sample.is_on_gpu and variant.largest_bytes > REDZONE_BYTES else (0, 1)
        for index in plan.chosen:
            strides = torch.empty(variant.shapes[index], device="meta").stride()
            runs = [
                StrideArguments(index, first, count)
                for count in (len(strides) - each for each in left_out)
                for first in range(len(variant.integers))
                if count > 0 and variant.integers[first : first + count] == strides[:count]
            ]
            choices += [runs] if runs else []
        guesses = itertools.islice(itertools.product(*choices), MOST_GUESSES**3) if choices else iter(())
        apart = (guess for guess in guesses if len({run.first for run in guess}) == len(guess))
        for guess in itertools.islice(apart, MOST_GUESSES):
            yield dataclasses.replace(plan, strides=guess)

    def empty_faults(self) -> tuple[Plan, list[Finding]] | None:
        """Empties the first tensor. Which other sizes must follow is a guess, so it has to fail under every guess."""
        trials, tensors = self.trials, self.sample.tensors
        first = next((index for index, tensor in enumerate(tensors) if tensor.dim() and tensor.numel()), None)
        if first is None or {len(tensors[first]), tensors[first].numel()} & set(self.sample.integers):
            return None
        alike = [(i, d) for i, t in enumerate(tensors) for d, size in enumerate(t.shape) if size == len(tensors[first])]
        leading = [(index, dimension) for index, dimension in alike if dimension == 0]
        if any((index, 0) not in leading for index in self.sample.indices):  # They may point into it.
            return None
        if len(tensors[first]) == 1 and len(leading) < len(tensors):  # It may be a scale, or the like.
            return None
        failures = []
        for cut in dict.fromkeys(map(tuple, (leading, leading[:1], alike))):
            plan = dataclasses.replace(trials.base, cut=cut)
            if not (outcome := trials.replay(plan)).has_failed:
                return None
            failures.append((plan, trials.faults(outcome)))
        # A table, a matrix of a fixed size or a tensor whose length is given elsewhere cannot be cut at all.
        passing = (each for each in failures if not trials.replay(dataclasses.replace(each[0], length=1)).has_failed)
        return failures[0] if trials.is_over else next(passing, None)
