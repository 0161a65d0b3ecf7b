"""Tries the other dtypes that the function accepts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from tensorsan.checker.comparison import Tolerance, as_tensor
from tensorsan.checker.gpu import REDZONE_BYTES
from tensorsan.checker.replays import Outcome
from tensorsan.checker.results import bits
from tensorsan.checker.sample import INDEX_DTYPES, ORDINARY_FLOATS
from tensorsan.checker.trials import Failure, Trials
from tensorsan.checker.variants import Disguise, Variant, dtype_name, in_words
from tensorsan.finding import Finding, Unchecked

FAMILIES = (ORDINARY_FLOATS, INDEX_DTYPES, (torch.complex64, torch.complex128))
MOST_COMBINATIONS = 12


class Dtypes:
    def __init__(self, trials: Trials, start: Variant) -> None:
        self.trials, self.sample, self.start = trials, trials.sample, start
        self.accepted: list[Variant] = []
        self.failures: list[Failure] = []
        self._found: dict[Variant, list[Finding]] = {}

    def run(self) -> None:
        for family in FAMILIES:
            members = [index for index, dtype in enumerate(self.start.dtypes) if dtype in family]
            if not members:
                continue
            own = self.start.dtypes[members[0]]
            if self.sample.is_on_gpu and own in INDEX_DTYPES:
                why = "on a GPU, an index that was misread could not be recovered from"
                self.trials.unchecked.append(Unchecked(f"other dtypes of {self.sample.names[members[0]]}", why))
                continue
            for dtype in family:
                if dtype != own:
                    self._try(members, own, dtype)
            for index in members[1:MOST_COMBINATIONS] if not self.failures and not self.sample.is_on_gpu else ():
                self._try_alone(index, family)

    def _try_alone(self, index: int, family: tuple[Any, ...]) -> None:
        """A function that looks only at its first tensor's dtype may be meant for callers who keep the others right."""
        own = self.start.dtypes[index]
        dtype = min((each for each in family if each != own), key=lambda each: each.itemsize)  # An overrun is plainest.
        variant = self.start.converted([index], dtype)
        if (found := self.findings(variant)) and self.trials(self._control(variant)).passed:
            why = f"as {dtype_name(dtype)}, {found[0].message}; refuse that with an exception if callers may pass it"
            self.trials.unchecked.append(Unchecked(f"other dtypes of {self.sample.names[index]} on its own", why))

    def _try(self, members: list[int], own: Any, dtype: Any) -> None:
        chosen = [index for index in members if self.start.dtypes[index] == own]
        variant = self.start.converted(chosen, dtype)
        what = f"{dtype_name(dtype)} for {self.sample.names[chosen[0]]}"
        if self.sample.is_on_gpu and dtype.itemsize < own.itemsize and self.start.largest_bytes > REDZONE_BYTES:
            why = "on a GPU, an overrun of so large a sample could reach past its red zone"
            return self.trials.unchecked.append(Unchecked(what, why))
        if stopped := self.trials(variant).stopped:
            return self.trials.unchecked.append(Unchecked(what, f"{self.sample.function_name} {stopped}"))
        if self._passes(variant):
            if self.sample.reference and not self.trials(variant).is_compared:
                self.trials.unchecked.append(
                    Unchecked(f"the values of results with {what}", "the reference refuses it")
                )
            return self.accepted.append(variant)
        combinations = self._combinations(members, chosen, dtype)
        found = self.findings(variant)
        if self.sample.is_on_gpu and not found:
            return None
        # Weights or statistics may have a dtype of their own, whatever the input's is.
        if other := next(filter(self._passes, combinations), None):
            self.accepted.append(other)
            if found:
                why = f"{found[0].message}, but it passes if only {in_words(self.sample, other)}"
                self.trials.unchecked.append(Unchecked(f"{dtype_name(dtype)} for all arguments at once", why))
        elif found and not self.trials(self._control(variant)).passed:
            self.trials.unchecked.append(Unchecked(what, "the function does not work on values that are rounded to it"))
        elif found:
            name, other_name = dtype_name(own), dtype_name(dtype)
            evidence = f"it passes on the same values in {name}, and does not refuse {other_name}"
            advice = f"dispatch on the dtype, convert the input to {name}, or refuse {other_name} with an exception"
            self.failures.append(Failure(variant, self._control, self.findings, evidence, advice))
        return None

    def _combinations(self, members: list[int], chosen: list[int], dtype: Any) -> Iterator[Variant]:
        """Each has the first tensor in the new dtype."""
        first, shapes = chosen[0], self.start.shapes
        subsets = [
            [first],
            [index for index in chosen if shapes[index] == shapes[first]],
            [index for index in chosen if len(shapes[index]) == len(shapes[first])],
            [first, *(index for index in chosen if index in self.start.blank)],
            members,
            *([index for index in chosen if index != left_out] for left_out in chosen[1:]),
        ]
        return iter(list(dict.fromkeys(self.start.converted(each, dtype) for each in subsets))[:MOST_COMBINATIONS])

    def _control(self, variant: Variant) -> Variant:
        return dataclasses.replace(variant, disguise=Disguise.VALUES)

    def _passes(self, variant: Variant) -> bool:
        return not self.trials(variant).is_refused and not self.findings(variant)

    def findings(self, variant: Variant) -> list[Finding]:
        if variant not in self._found:
            verdict = self.trials(variant)
            # In a narrow type, a small update may leave a value as it was.
            found = [] if verdict.is_weak else verdict.findings
            if not found and not verdict.is_refused and not verdict.is_compared:
                found = self._misread(variant)
            self._found[variant] = found
        return self._found[variant]

    def _misread(self, variant: Variant) -> list[Finding]:
        """Whether the function gives the very result that the same bytes give as the sample's dtype.

        A mere difference proves nothing, since precision and limits go with the dtype. A narrower dtype is overrun.
        """
        first = next(i for i, dtype in enumerate(variant.dtypes) if dtype != self.start.dtypes[i])
        pairs = list(zip(variant.dtypes, self.start.dtypes, strict=True))
        if any(new.itemsize < old.itemsize for new, old in pairs) or not self.trials.is_deterministic:
            return []
        new, old = pairs[first]
        outcome, control = self.trials.outcome(variant), self.trials.outcome(self._control(variant))
        mine, right = _produced(outcome, control.changed), _produced(control, control.changed)
        if len(mine) != len(right):
            return []
        tolerance = Tolerance(control.arguments, [torch.bfloat16], False)
        wrong = [place for place, each in enumerate(mine) if tolerance.difference(each, right[place], list)]
        # A checksum of 16-bit floats has every right to depend on their bits.
        wrong = [place for place in wrong if new.itemsize > old.itemsize or mine[place].is_floating_point()]
        if not wrong:
            return []
        as_bytes = _produced(
            self.trials.outcome(dataclasses.replace(variant, disguise=Disguise.BYTES)), control.changed
        )
        if len(as_bytes) != len(mine) or not all(_is_same(mine[place], as_bytes[place]) for place in wrong):
            return []
        name = self.sample.names[first]
        message = f"{self.sample.function_name} takes the bytes of {name} for {dtype_name(old)}"
        return [self.trials.finding("dtype-mismatch", message, None)]


def _produced(outcome: Outcome, written: tuple[int, ...]) -> list[Any]:
    arguments = [each for index, each in enumerate(outcome.arguments) if index in written]
    return [as_tensor(each) for each in (*outcome.returned, *arguments, *outcome.gradients) if each is not None]


def _is_same(actual: Any, misread: Any) -> bool:
    """Whether it holds the misread result, as bytes at its start or converted."""
    if actual.shape != misread.shape:
        return False
    start = bits(misread).flatten()
    return bool(
        torch.equal(bits(actual).flatten()[: len(start)], start)
        or torch.equal(bits(actual), bits(misread.to(actual.dtype)))
    )
