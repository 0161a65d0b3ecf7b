"""For `check_against`: runs the reference on the inputs of a replay, and compares all that the two produce."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from tensorsan.checker.comparison import Difference, Tolerance, as_tensor, dtype_difference
from tensorsan.checker.replays import Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.checker.variants import Variant
from tensorsan.grammar import counted


class Reference:
    def __init__(self, sample: Sample, replay: Callable[[Plan], Outcome]) -> None:
        self.sample, self._replay = sample, replay
        self.has_gradients = False  # Both have them.
        self._on_sample: dict[str, Any] = {}  # The sample is compared first.
        self.is_pure = False  # It is known to be neither random nor to keep state.
        self.scratch: tuple[int, ...] = ()  # The arguments that only the function writes, and whose values go unused.

    def run(self, plan: Plan, **changes: Any) -> Outcome:
        changes = {"backward": self.has_gradients, "shares_process": self.is_pure, **changes}
        outcome = self._replay(dataclasses.replace(plan, of_reference=True, **changes))
        outcome.raised = outcome.raised or (outcome.ended and f"it {outcome.ended}")
        return outcome

    def expected(self, plan: Plan, actual: Outcome) -> Outcome:
        """A result that the function does not differentiate is left out of the reference's backward too."""
        expected = self.run(plan)
        if self.has_gradients and not expected.raised and (through := _through(actual, expected)) != expected.through:
            return self.run(plan, through=through)
        return expected

    def difference(self, plan: Plan, actual: Outcome, expected: Outcome) -> Difference | None:
        name = self.sample.function_name
        # Of two functions that work in place, one may return its argument for convenience.
        skips_results = bool(expected.changed) and not (actual.returned and expected.returned)
        if len(actual.returned) != len(expected.returned) and not skips_results:
            count = counted(len(actual.returned), "value")
            return Difference(f"{name} returns {count}, and the reference returns {len(expected.returned)}")
        dtypes = [tensor.dtype for tensor in self.sample.tensors]
        is_converted = bool(plan.variant and list(plan.variant.dtypes) != dtypes)
        inputs = [each for index, each in enumerate(expected.arguments) if index not in actual.changed]
        tolerance = Tolerance(inputs, dtypes + [each.dtype for each in expected.arguments], self.sample.is_on_gpu)
        labels = _matching_labels(actual, expected)

        @functools.cache
        def disturbed() -> list[dict[str, Any]]:
            runs = [self.run(noisy, through=expected.through) for noisy in plan.with_noise(tolerance.error)]
            runs.append(self.run(plan, through=expected.through, widened=True))
            return [self._values(run, labels) for run in runs if len(run.returned) == len(labels) and not run.raised]

        def others(what: str) -> list[Any]:
            return [as_tensor(values[what]) for values in disturbed() if values.get(what) is not None]

        mine, theirs = self._values(actual, actual.labels), self._values(expected, labels)
        self._on_sample = self._on_sample or theirs
        is_smaller = plan.variant and plan.variant.elements < Variant.of(self.sample).elements
        for what, value in mine.items():
            if value is None or (right := theirs.get(what)) is None:
                continue
            are_tensors = isinstance(value, torch.Tensor) and isinstance(right, torch.Tensor)
            found = None
            if are_tensors and value.dtype != right.dtype and not is_converted:
                found = dtype_difference(value, right)
            elif self.is_pure:
                usual = self._on_sample.get(what) if is_smaller else None
                found = tolerance.difference(as_tensor(value), as_tensor(right), functools.partial(others, what), usual)
            if found:
                return found._replace(summary=f"{what} {found.summary}")
        return self._missing_gradient(actual, expected)

    def _values(self, outcome: Outcome, labels: list[str]) -> dict[str, Any]:
        """All that a call has produced, by what a message calls it."""
        function, names = self.sample.function_name, self.sample.names
        values = {
            f"the result{label} of {function}": value for label, value in zip(labels, outcome.returned, strict=True)
        }
        for index, value in enumerate(outcome.arguments):
            if index not in self.scratch:
                values[f"after {function}, {names[index]}"] = value
        for index, value in enumerate(outcome.gradients):
            values[f"the gradient that {function} gives {names[index]}"] = value
        return values

    def _missing_gradient(self, actual: Outcome, expected: Outcome) -> Difference | None:
        """Unless the sample says which gradients are wanted, the function is free to give none."""
        for index, right in enumerate(expected.gradients if self.sample.asks_for_gradients else ()):
            if right is not None and right.any() and (not actual.gradients or actual.gradients[index] is None):
                name = self.sample.names[index]
                return Difference(f"{self.sample.function_name} gives {name} no gradient, and the reference does")
        return None


def _matching_labels(actual: Outcome, expected: Outcome) -> list[str]:
    """The function's label for each of the reference's results: by key in dicts, and otherwise by order."""
    is_by_order = len(actual.labels) == len(expected.labels) and set(actual.labels) != set(expected.labels)
    return actual.labels if is_by_order else expected.labels


def _through(actual: Outcome, expected: Outcome) -> tuple[str, ...]:
    if not actual.through:
        return expected.through
    pairs = zip(expected.labels, _matching_labels(actual, expected), strict=True)
    return tuple(own for own, other in pairs if own in expected.through and other in actual.through)
