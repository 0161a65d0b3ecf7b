"""The course of one check: the sample, its layouts, and then other sizes and dtypes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from tensorsan.checker import axes, layouts, shrinking, variants
from tensorsan.checker.axes import Axis
from tensorsan.checker.dtypes import Dtypes
from tensorsan.checker.gpu import REDZONE_BYTES
from tensorsan.checker.layout_trials import Layouts
from tensorsan.checker.replays import UNFINISHED, Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.checker.sizes import Sizes
from tensorsan.checker.trials import ContextLost, Failure, Trials, same_forward
from tensorsan.checker.variants import Variant
from tensorsan.finding import Finding, Frame, Report, Unchecked

RECORD = 4  # A last dimension up to this size is often fixed, as for points and colours.


class Refused(Exception):
    """The function or the reference does not work on the sample itself."""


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
        # The caller has to learn that the GPU is unusable, also if it was only a control that made it so.
        if self.trials.fatal and not self.findings:
            plan, findings = self.trials.fatal
            self.add(findings[0], plan)
        return Report(list(self.findings.values()), list(dict.fromkeys(self.trials.unchecked)))

    def try_all(self) -> None:
        trials = self.trials
        baseline, found = self.try_sample()
        if not found and self.sample.constants:
            baseline, found = self.try_ramps(baseline)
        if found:
            for finding in found:
                self.add(finding, trials.base)
            if not trials.is_over and baseline.ended != UNFINISHED:
                self.shrink_sample(found[0])
            return
        self.outputs = baseline.outputs
        trials.stays_deterministic(trials.base, baseline, calls=2)
        others = Layouts(trials, baseline)
        for plan in others.plans():
            for finding in others.faults(plan):
                self.add(finding, plan)
        if empty := others.empty_faults():
            for finding in empty[1]:
                self.add(finding, empty[0])
        if not trials.is_over:
            self.try_variants(self.starting_point(baseline), others)

    def try_sample(self) -> tuple[Outcome, list[Finding]]:
        """Settles `trials.base`."""
        trials, baseline = self.trials, self.baseline(Plan())
        is_contiguous = all(tensor.is_contiguous() for tensor in self.sample.tensors)
        if baseline.raised and not baseline.has_failed and not is_contiguous:
            baseline = self.baseline(Plan(keeps_order=True))
        if baseline.raised and not baseline.has_failed:
            what = "the sample that it was given" if is_contiguous else "the sample once its gaps are closed"
            raise Refused(f"{self.sample.function_name} does not accept {what}: {baseline.raised}")
        found = trials.faults(baseline) or self.compare(baseline)
        # A function for inference may work in place on a tensor that torch has made, and so have a false gradient.
        if found and baseline.gradients and not (self.sample.asks_for_gradients or baseline.has_own_backward):
            trials.base = dataclasses.replace(trials.base, backward=False)
            why = f"{found[0].message}, but it has no backward of its own, and no tensor in the sample requires one"
            baseline = trials.replay(trials.base)
            found = trials.faults(baseline) or self.compare(baseline)
            trials.unchecked += [] if found else [Unchecked("gradients", why)]
        return baseline, found

    def baseline(self, forward: Plan) -> Outcome:
        trials = self.trials
        trials.base = dataclasses.replace(forward, backward=True)
        baseline = trials.replay(trials.base)
        if baseline.ended == UNFINISHED and not baseline.findings:
            why = "it does not finish in a forked process, as happens when it needs threads that were started earlier"
            raise Refused(f"{self.sample.function_name} does not accept the sample that it was given: {why}")
        if baseline.raised or not (baseline.outputs or baseline.has_failed):  # It is not differentiable.
            trials.base, error = forward, baseline.raised
            baseline = trials.replay(trials.base)
            if error and not baseline.raised and self.sample.asks_for_gradients:
                trials.unchecked.append(Unchecked("gradients", f"asking for them raises {error}"))
        return baseline

    def try_ramps(self, baseline: Outcome) -> tuple[Outcome, list[Finding]]:
        """A constant looks the same in every layout, so it would hide a mix-up. But it may be a mask or a count."""
        trials, constants = self.trials, self.sample.constants
        for ramped in dict.fromkeys([constants, constants[:1]]):
            plan = dataclasses.replace(trials.base, ramped=ramped)
            if not (outcome := trials.replay(plan)).has_passed and not trials.is_over:
                continue
            found = trials.faults(outcome)
            if trials.reference and not found:
                if (expected := trials.reference.expected(plan, outcome)).raised:
                    continue
                found = trials.mismatches(plan, outcome, expected)
            if not found or ramped == (0,) or trials.is_over:  # A mask seldom comes first.
                trials.base, baseline = plan, outcome
                if found:
                    return baseline, found
                break
        for index in sorted({*constants} - {*trials.base.ramped}):
            why = "it is constant in the sample, and the function does not pass on others"
            trials.unchecked.append(Unchecked(f"other values of {self.sample.names[index]}", why))
        return baseline, []

    def compare(self, baseline: Outcome) -> list[Finding]:
        """Learns what the function and the reference can be compared in, and does that on the sample."""
        trials, base = self.trials, self.trials.base
        if not (reference := trials.reference):
            return []
        forward = reference.run(base, backward=False)
        if forward.raised:
            raise Refused(f"the reference does not accept the sample that it was given: {forward.raised}")
        if any(each is None for each in baseline.returned + forward.returned):
            why = "only dense tensors, arrays and numbers are compared, also in containers and dataclasses"
            trials.unchecked.append(Unchecked("a part of the result", why))
        reference.is_pure = same_forward(forward, reference.run(base, backward=False, calls=2))
        if not reference.is_pure:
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
            reference.scratch = tuple(index for index in extra if trials.is_output(index, baseline, is_scratch=True))
        return trials.mismatches(base, baseline, reference.expected(base, baseline))

    def starting_point(self, baseline: Outcome) -> Variant:
        """The sample, with blank outputs and new values if the function takes those."""
        blank = tuple(index for index in baseline.changed if self.trials.is_output(index, baseline))
        start = dataclasses.replace(self.trials.origin, blank=blank)
        fresh = dataclasses.replace(start, seed=0)
        # On a GPU, a new value that breaks a precondition could leave nothing able to run.
        if self.sample.reference or not self.sample.is_on_gpu:
            if (verdict := self.trials(fresh)).passed:
                start = fresh
            elif verdict.findings:
                why = f"on random ones in their range, {verdict.findings[0].message}, but it may not be meant for those"
                self.trials.unchecked.append(Unchecked("other values than the sample's", why))
        if baseline.changed and self.trials.is_deterministic:
            untouched = self.trials.outcome(start).untouched
            self.trials.overwritten = tuple(i for i, mask in enumerate(untouched) if len(mask) and not mask.any())
        return start

    def try_variants(self, start: Variant, others: Layouts) -> None:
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
            self.shrink_layout(others, finding, plan, start, sizes.axes)

    def try_sizes(self, start: Variant) -> Sizes:
        sizes = Sizes(self.trials, start)
        sizes.run()
        for axis, failure in sizes.failures:
            self.add_failure(failure, "size", sizes, axis)
        return sizes

    def shrink_sample(self, fault: Finding) -> None:
        """Nothing passes that could serve as a control, so only the safest guesses are used."""
        start = self.trials.origin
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

    def shrink_layout(self, others: Layouts, fault: Finding, plan: Plan, start: Variant, known: list[Axis]) -> None:
        def fails(variant: Variant, _: object = None) -> bool:
            return bool(shrinking.same_fault(others.faults(dataclasses.replace(plan, variant=variant)), fault))

        start = dataclasses.replace(start, blank=())
        if known and not plan.of_gradient and fails(start):
            smallest = shrinking.shrink(start, known, fails)
            self.note_smallest(fault, smallest, self.describe(dataclasses.replace(plan, variant=smallest))[1])

    def note_smallest(self, finding: Finding, smallest: Variant, layout_code: list[str]) -> None:
        if smallest.shapes != Variant.of(self.sample).shapes:
            heading = f"the smallest case that fails is when {variants.in_words(self.sample, smallest)}:"
            finding.notes.append("\n".join([heading, *self.code(smallest), *layout_code]))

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
        finding.notes.insert(0, "\n".join(["to see it, pass:", *self.code(variant)]))
        self.findings[finding.kind, cause] = finding

    def add(self, finding: Finding, plan: Plan) -> None:
        """The first layout that shows a fault of one argument stands for the others."""
        keys = [(finding.kind, plan.of_gradient, index) for index in plan.chosen or (None,)]
        if earlier := next((self.findings[key] for key in keys if key in self.findings), None):
            earlier.count += 1
            return
        condition, code = self.describe(plan)
        finding.message += f", {condition}"
        finding.notes.insert(0, "\n".join(["to see it, pass:", *self.code(self.trials.origin), *code]))
        self.findings[keys[0]] = finding
        if plan.chosen:
            self.unshrunk.append((finding, plan))

    def code(self, variant: Variant) -> list[str]:
        lines = variants.code(self.sample, variant)
        for name, tensor in zip(self.sample.names, self.sample.tensors, strict=True):
            if self.trials.base.keeps_order and not tensor.is_contiguous():
                lines.append(f"{name} = {layouts.like(tensor).code(name, tensor)}")
        return lines

    def describe(self, plan: Plan) -> tuple[str, list[str]]:
        names, variant = self.sample.names, plan.arguments(self.sample)
        pairs = zip(variant.shapes, variant.dtypes, strict=True)
        tensors = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in pairs]
        if plan.of_gradient:
            output = next(filter(plan.layout.applies, self.outputs))
            return f"when the gradient is {plan.layout.name}", [f"grad = {plan.layout.code('grad', output)}"]
        if plan.cut:
            code = [f"{names[index]} = {names[index]}.narrow({dimension}, 0, 0)" for index, dimension in plan.cut]
            return f"when {names[plan.cut[0][0]]} is empty", code
        odd = [index for index, tensor in enumerate(self.sample.tensors) if not tensor.is_contiguous()]
        chosen = plan.chosen or ([] if plan.keeps_order else odd)
        copied = chosen or ([] if plan.keeps_order else range(len(names)))
        code = [f"{names[index]} = {plan.layout.code(names[index], tensors[index])}" for index in copied]
        if not chosen:
            return ("on other values than the sample's constant" if plan.ramped else "on the sample itself"), code
        verb = "is" if len(chosen) == 1 else "are"
        return f"when {' and '.join(names[index] for index in chosen)} {verb} {plan.layout.name}", code
