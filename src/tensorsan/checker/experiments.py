"""The course of one check: the sample, its layouts, and then other sizes and dtypes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorsan.checker import axes, shrinking, variants
from tensorsan.checker.axes import Axis
from tensorsan.checker.dtypes import Dtypes
from tensorsan.checker.gpu import REDZONE_BYTES
from tensorsan.checker.layouts import GRADIENT_LAYOUTS, LAYOUTS
from tensorsan.checker.replays import UNFINISHED, Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.checker.sizes import Sizes
from tensorsan.checker.trials import ContextLost, Failure, Trials, agree, has_failed, same_forward
from tensorsan.checker.variants import Variant
from tensorsan.finding import Finding, Frame, Report, Unchecked

RECORD = 4  # A last dimension up to this size is often fixed, as for points and colours.


class Refused(Exception):
    """The function or the reference does not work on the sample itself."""


def _differ_only_in_indices(first: Outcome, second: Outcome) -> bool:
    """An expanded tensor is full of ties, which a sort or a maximum may break either way."""
    differing = [a for a, b in zip(first.returned, second.returned, strict=False) if not agree(a, b)]
    return bool(differing) and all(getattr(each, "dtype", None) in (torch.int32, torch.int64) for each in differing)


class Experiments:
    def __init__(self, sample: Sample, replay: Callable[[Plan], Outcome], caller: Frame | None) -> None:
        self.sample, self.trials = sample, Trials(sample, replay, caller)
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.outputs: list[Any] = []
        self.unshrunk: list[tuple[Finding, Plan]] = []

    def run(self) -> Report:
        try:
            self.try_all()
        except ContextLost as lost:
            for finding in lost.findings:
                self.add_for_variant(finding, lost.variant, "lost")
        return Report(list(self.findings.values()), list(dict.fromkeys(self.trials.unchecked)))

    def try_all(self) -> None:
        trials = self.trials
        baseline = self.baseline()
        base, found = trials.base, trials.faults(baseline)
        if not found:
            self.outputs = baseline.outputs
            again = trials.replay(dataclasses.replace(base, twice=True))
            trials.is_deterministic = same_forward(baseline, again) and agree(baseline.gradients, again.gradients)
            found = self.compare(baseline)
        if found:
            for finding in found:
                self.add(finding, base)
            if not trials.is_over and baseline.ended != UNFINISHED:
                self.shrink_sample(found[0])
            return
        for plan in self.plans(base, baseline):
            for finding in self.layout_faults(plan, baseline):
                self.add(finding, plan)
        self.try_empty(base)
        if not trials.is_over:
            self.try_variants(self.starting_point(baseline))

    def baseline(self) -> Outcome:
        trials, refusal = self.trials, f"{self.sample.function_name} does not accept the sample that it was given"
        trials.base = Plan(backward=True)
        baseline = trials.replay(trials.base)
        if baseline.ended == UNFINISHED and not baseline.findings:
            why = "it does not finish in a forked process, as happens when it needs threads that were started earlier"
            raise Refused(f"{refusal}: {why}")
        if baseline.raised or not (baseline.outputs or has_failed(baseline)):  # It is not differentiable.
            trials.base, error = Plan(), baseline.raised
            baseline = trials.replay(trials.base)
            if error and self.sample.asks_for_gradients:
                trials.unchecked.append(Unchecked("gradients", f"asking for them raises {error}"))
        if baseline.raised and not has_failed(baseline):
            raise Refused(f"{refusal}: {baseline.raised}")
        return baseline

    def compare(self, baseline: Outcome) -> list[Finding]:
        """Learns what the function and the reference can be compared in, and does that on the sample."""
        trials, base = self.trials, self.trials.base
        if not (reference := trials.reference):
            return []
        forward = reference.run(base, backward=False)
        if forward.raised:
            raise Refused(f"the reference does not accept the sample that it was given: {forward.raised}")
        if any(each is None for each in baseline.returned + forward.returned):
            why = "only dense tensors, arrays and numbers are compared, also in lists, tuples and dicts"
            trials.unchecked.append(Unchecked("a part of the result", why))
        reference.is_pure = same_forward(forward, reference.run(base, backward=False, twice=True))
        if not reference.is_pure:
            reference.is_random = True
            trials.unchecked.append(Unchecked("the values of results", "the reference is random, or keeps state"))
        has_own, has_other = (
            any(gradient is not None for gradient in outcome.gradients)
            for outcome in (baseline, reference.run(base, backward=True))
        )
        reference.has_gradients = has_other and (has_own or self.sample.asks_for_gradients)
        if has_own and not has_other:
            trials.unchecked.append(Unchecked("the values of gradients", "the reference gives none"))
        if forward.returned or forward.changed:
            extra = [index for index in baseline.changed if index not in forward.changed]
            reference.scratch = tuple(index for index in extra if self.is_output(index, baseline, is_scratch=True))
        return trials.mismatches(base, baseline, reference.expected(base, baseline))

    def is_output(self, index: int, baseline: Outcome, is_scratch: bool = False) -> bool:
        """Whether what an argument holds before the call makes no difference."""
        tensor = self.sample.tensors[index]
        if tensor.element_size() == 1 and not is_scratch:
            return False
        if self.sample.is_on_gpu and index in self.sample.indices:
            return False
        outcome = self.trials.outcome(dataclasses.replace(Variant.of(self.sample), blank=(index,)))
        if has_failed(outcome) or outcome.raised:
            return False
        if is_scratch:
            outcome.arguments[index] = baseline.arguments[index]
        return same_forward(baseline, outcome)

    def starting_point(self, baseline: Outcome) -> Variant:
        """The sample, with blank outputs and new values if the function takes those."""
        start = Variant.of(self.sample)
        start = dataclasses.replace(start, blank=tuple(i for i in baseline.changed if self.is_output(i, baseline)))
        fresh = dataclasses.replace(start, seed=0)
        # On a GPU, a new value that breaks a precondition could leave nothing able to run.
        if (self.sample.reference or not self.sample.is_on_gpu) and self.trials(fresh).passed:
            start = fresh
        if baseline.changed and self.trials.is_deterministic:
            untouched = self.trials.outcome(start).untouched
            self.trials.overwritten = tuple(i for i, mask in enumerate(untouched) if len(mask) and not mask.any())
        return start

    def try_variants(self, start: Variant) -> None:
        if not self.trials(start).passed:
            self.trials.unchecked.append(Unchecked("other sizes and dtypes", "the function did not pass a second time"))
            return
        sizes = self.try_sizes(start)
        self.trials.unchecked += sizes.unchecked
        dtypes = Dtypes(self.trials, start)
        dtypes.run()
        for failure in dtypes.failures:
            self.add_failure(failure, "dtype", sizes)
        # Each dtype may have a kernel and a vector width of its own.
        for accepted in dtypes.accepted if not sizes.failures else ():
            grown = [axis.at(sizes.ragged, axis.size(sizes.ragged) + 2) for axis in sizes.axes]
            ragged = [dataclasses.replace(each, dtypes=accepted.dtypes) for each in (sizes.ragged, *grown)]
            if any(verdict.findings and not verdict.is_weak for verdict in map(self.trials, ragged)):
                self.try_sizes(accepted)
        for finding, plan in self.unshrunk:
            self.shrink_layout(finding, plan, start, sizes.axes)

    def try_sizes(self, start: Variant) -> Sizes:
        sizes = Sizes(self.trials, start)
        sizes.run()
        for axis, failure in sizes.failures:
            self.add_failure(failure, "size", sizes, axis)
        return sizes

    def layout_faults(self, plan: Plan, dense: Outcome | None) -> list[Finding]:
        trials, name = self.trials, self.sample.function_name
        if dense is None or not plan.layout.keeps_values:
            dense = trials.replay(dataclasses.replace(plan, as_reference=True))
        if has_failed(dense) or dense.raised:  # Expanded values may break a precondition.
            return []
        outcome = trials.replay(plan)
        if has_failed(outcome) or outcome.raised or not trials.is_deterministic:
            return trials.faults(outcome)
        advice = "call `.contiguous()` on it first, or use its strides; `empty_like` keeps an input's strides too"
        if set(dense.changed) & set(plan.chosen) and not outcome.changed:
            advice = "it writes to its own `.contiguous()` copy: have it `copy_` that back"
            return [trials.finding("lost-write", f"{name} no longer writes to its argument", advice)]
        if not plan.layout.keeps_values and _differ_only_in_indices(dense, outcome):
            return []
        if not same_forward(dense, outcome):
            return [trials.finding("strides-ignored", f"{name} gives another result for the same values", advice)]
        if not agree(dense.gradients, outcome.gradients):
            message = f"the backward of {name} gives another gradient for the same values"
            return [trials.finding("strides-ignored", message, advice)]
        return []

    def plans(self, base: Plan, baseline: Outcome) -> Iterator[Plan]:
        for layout in LAYOUTS:
            # Writing to an expanded tensor has no one right result.
            fitting = [i for i, tensor in enumerate(self.sample.tensors) if layout.applies(tensor)]
            fitting = [i for i in fitting if layout.keeps_values or i not in baseline.changed]
            for chosen in [(index,) for index in fitting] + [tuple(fitting)] * (len(fitting) > 1):
                yield dataclasses.replace(base, layout=layout, chosen=chosen)
        for layout in GRADIENT_LAYOUTS if baseline.gradients else ():
            if any(map(layout.applies, baseline.outputs)):
                yield dataclasses.replace(base, layout=layout, of_gradient=True)

    def try_empty(self, base: Plan) -> None:
        """Empties the first tensor. Which other sizes must follow is a guess, so it has to fail under every guess."""
        tensors = self.sample.tensors
        first = next((index for index, tensor in enumerate(tensors) if tensor.dim() and tensor.numel()), None)
        if first is None or {len(tensors[first]), tensors[first].numel()} & set(self.sample.integers):
            return
        alike = [(i, d) for i, t in enumerate(tensors) for d, size in enumerate(t.shape) if size == len(tensors[first])]
        leading = [(index, dimension) for index, dimension in alike if dimension == 0]
        indices = [i for i, t in enumerate(tensors) if t.dtype in (torch.int32, torch.int64) and (i, 0) not in leading]
        if indices:  # They may point into what has been emptied.
            return
        outcomes = []
        for emptied in dict.fromkeys(map(tuple, (leading, leading[:1], alike))):
            outcomes.append((plan := dataclasses.replace(base, emptied=emptied), self.trials.replay(plan)))
            if not has_failed(outcomes[-1][1]):
                return
        plan, outcome = outcomes[0]
        for finding in self.trials.faults(outcome):
            self.add(finding, plan)

    def shrink_sample(self, fault: Finding) -> None:
        """Nothing passes that could serve as a control, so only the safest guesses are used."""
        start = Variant.of(self.sample)
        if self.sample.is_on_gpu and (self.sample.indices or start.largest_bytes > REDZONE_BYTES):
            return
        groups = [
            group
            for group in axes.groups(start)
            if group.size(start) not in self.sample.held_sizes
            and (group.size(start) > RECORD or all(slot.place == 0 for slot in group.equal))
        ]
        guesses = [axes.with_neighbours(start, axes.with_products(start, group)) for group in groups]

        def fails(variant: Variant, _: object = None) -> bool:
            return bool(shrinking.same_fault(self.trials(variant).findings, fault))

        fresh = dataclasses.replace(start, seed=0)
        smallest = shrinking.shrink(fresh if not self.sample.is_on_gpu and fails(fresh) else start, guesses, fails)
        self.note_smallest(fault, smallest, [])

    def shrink_layout(self, fault: Finding, plan: Plan, start: Variant, known: list[Axis]) -> None:
        def fails(variant: Variant, _: object = None) -> bool:
            return bool(
                shrinking.same_fault(self.layout_faults(dataclasses.replace(plan, variant=variant), None), fault)
            )

        start = dataclasses.replace(start, blank=())
        if known and not plan.of_gradient and fails(start):
            smallest = shrinking.shrink(start, known, fails)
            self.note_smallest(fault, smallest, self.describe(dataclasses.replace(plan, variant=smallest))[1])

    def note_smallest(self, finding: Finding, smallest: Variant, layout_code: list[str]) -> None:
        if smallest.shapes != Variant.of(self.sample).shapes:
            heading = f"the smallest case that fails is when {variants.in_words(self.sample, smallest)}:"
            finding.notes.append("\n".join([heading, *variants.code(self.sample, smallest), *layout_code]))

    def add_failure(self, failure: Failure, cause: str, sizes: Sizes, axis: Axis | None = None) -> None:
        fault = failure.findings(failure.variant)[0]
        if earlier := self.findings.get((fault.kind, cause)):
            earlier.count += 1
            earlier.notes.append(f"it also fails when {variants.in_words(self.sample, failure.variant)}")
            return
        smallest = sizes.shrunk(failure, axis)
        finding = shrinking.same_fault(failure.findings(smallest), fault) or fault
        self.add_for_variant(
            dataclasses.replace(finding, notes=[*finding.notes, failure.evidence], help=failure.advice), smallest, cause
        )

    def add_for_variant(self, finding: Finding, variant: Variant, cause: str) -> None:
        finding.message += f", when {variants.in_words(self.sample, variant)}"
        finding.notes.insert(0, "\n".join(["to see it, pass:", *variants.code(self.sample, variant)]))
        self.findings[finding.kind, cause] = finding

    def add(self, finding: Finding, plan: Plan) -> None:
        """The first layout that shows a fault of one argument stands for the others."""
        keys = [(finding.kind, plan.of_gradient, index) for index in plan.chosen or (None,)]
        if earlier := next((self.findings[key] for key in keys if key in self.findings), None):
            earlier.count += 1
            return
        condition, code = self.describe(plan)
        finding.message += f", {condition}"
        finding.notes.insert(0, "\n".join(["to see it, pass:", *code]))
        self.findings[keys[0]] = finding
        if plan.chosen:
            self.unshrunk.append((finding, plan))

    def describe(self, plan: Plan) -> tuple[str, list[str]]:
        names, variant = self.sample.names, plan.variant or Variant.of(self.sample)
        pairs = zip(variant.shapes, variant.dtypes, strict=True)
        tensors = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in pairs]
        if plan.of_gradient:
            output = next(filter(plan.layout.applies, self.outputs))
            return f"when the gradient is {plan.layout.name}", [f"grad = {plan.layout.code('grad', output)}"]
        if plan.emptied:
            code = [f"{names[index]} = {names[index]}.narrow({dimension}, 0, 0)" for index, dimension in plan.emptied]
            return f"when {names[plan.emptied[0][0]]} is empty", code
        chosen = plan.chosen or range(len(names))
        code = [f"{names[index]} = {plan.layout.code(names[index], tensors[index])}" for index in chosen]
        if not plan.chosen:
            return "on the sample itself", code
        return (
            f"when {' and '.join(names[i] for i in chosen)} {'is' if len(chosen) == 1 else 'are'} {plan.layout.name}",
            code,
        )
