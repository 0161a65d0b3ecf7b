"""Says what one replay shows: a pass, a refusal or a failure. Whether a failure is the function's fault comes later."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from tensorsan.checker.reference import Reference
from tensorsan.checker.replays import UNFINISHED, Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.checker.variants import Variant
from tensorsan.finding import Finding, Frame, Unchecked
from tensorsan.grammar import counted
from tensorsan.kinds import KINDS
from tensorsan.watch.replay import results

# `run` can only suspect these, and gives a note. Here an experiment proves them or rules them out.
LAYOUT_KINDS = ("write-outside-view", "strides-ignored", "lost-write")
MISMATCH = "reference-mismatch"
UNWRITTEN = "uninitialized-read"
# A failed `assert` in C, a call of `exit` and a lack of memory end the process without showing a fault.
_STOPS = (UNFINISHED, "was killed by SIGABRT", "was killed by SIGKILL", "ended the process")


def agree(first: Any, second: Any) -> bool:
    if isinstance(first, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return (first.shape, first.dtype) == (second.shape, second.dtype) and results.tensors_agree(first, second)
    return type(first) is type(second) and results.agree(first, second)


def same_forward(first: Outcome, second: Outcome) -> bool:
    return agree(first.returned, second.returned) and agree(first.arguments, second.arguments)


class ContextLost(Exception):
    """A variant has left the GPU unusable. The caller has to learn of that, whatever was to blame."""

    def __init__(self, variant: Variant, findings: list[Finding]) -> None:
        self.variant, self.findings = variant, findings


@dataclasses.dataclass
class Verdict:
    findings: list[Finding] = dataclasses.field(default_factory=list)
    is_refused: bool = False
    is_compared: bool = False  # With the reference.
    is_weak: bool = False  # All that is wrong is that elements of an argument have kept their values.
    stopped: str | None = None  # How the process ended, where that counts as a refusal.
    seconds: float = 0
    elements: int = 0  # Of the results.

    @property
    def passed(self) -> bool:
        return not self.findings and not self.is_refused


class Trials:
    """`replay` runs one plan. It must return even if the function crashes."""

    def __init__(self, sample: Sample, replay: Callable[[Plan], Outcome], caller: Frame | None) -> None:
        self.sample, self._replay, self.caller = sample, replay, caller
        self.reference = Reference(sample, replay) if sample.reference else None
        self.base = Plan()
        self.is_deterministic = True
        self.fatal: tuple[Plan, list[Finding]] | None = None  # After it, the GPU can run nothing more.
        self.overwritten: tuple[int, ...] = ()  # The arguments of which the function changes every element.
        self.unchecked: list[Unchecked] = []
        self._verdicts: dict[Variant, Verdict] = {}
        self._repeated: set[tuple[Plan, int]] = set()

    def replay(self, plan: Plan) -> Outcome:
        """A write outside an argument is always a fault here. Other notes on layouts give way to comparing results."""
        outcome = self._replay(plan)
        shapes = plan.arguments(self.sample).shapes
        for finding in outcome.findings:
            is_outside = finding.kind == "write-outside-view" and finding.tensor and finding.tensor.shape in shapes
            if is_outside and finding.severity == "note":
                finding.severity = KINDS[finding.kind].severity
                finding.help = "call `.contiguous()` on it and copy the result back, or write only its elements"
            elif finding.severity == "note" and not plan.variant and finding.kind not in LAYOUT_KINDS:
                self.unchecked.append(Unchecked(f"a possible {finding.kind}", finding.message))
        outcome.findings = [finding for finding in outcome.findings if finding.severity != "note"]
        self.unchecked += outcome.gaps
        if outcome.is_last:
            self.fatal = plan, self.faults(outcome)
        if outcome.is_last and plan.variant:
            raise ContextLost(plan.variant, self.faults(outcome))
        return outcome

    @property
    def is_over(self) -> bool:
        return self.fatal is not None

    @property
    def origin(self) -> Variant:
        return self.base.arguments(self.sample)

    def stays_deterministic(self, plan: Plan, outcome: Outcome, calls: int = 3) -> bool:
        """Whether a later call in one process gives what the first did. Chance may have spared an earlier one."""
        if self.is_deterministic and (plan, calls) not in self._repeated:
            self._repeated.add((plan, calls))
            again = self.replay(dataclasses.replace(plan, calls=calls))
            self.is_deterministic = agree(outcome.produced, again.produced)
            if not self.is_deterministic:
                why = f"{self.sample.function_name} is random, or keeps state"
                self.unchecked.append(Unchecked("the values of results in other layouts", why))
        return self.is_deterministic

    def is_output(self, index: int, baseline: Outcome, is_scratch: bool = False) -> bool:
        """Whether what an argument holds before the call makes no difference."""
        if self.sample.tensors[index].element_size() == 1 and not is_scratch:
            return False
        if self.sample.is_on_gpu and index in self.sample.indices:
            return False
        outcome = self.outcome(dataclasses.replace(self.origin, blank=(index,)))
        if outcome.has_passed and is_scratch:
            outcome.arguments[index] = baseline.arguments[index]
        return outcome.has_passed and same_forward(baseline, outcome)

    def plan(self, variant: Variant) -> Plan:
        return dataclasses.replace(self.base, variant=variant, shares_process=True)

    def outcome(self, variant: Variant) -> Outcome:
        return self.replay(self.plan(variant))

    def finding(self, kind: str, message: str, advice: str | None) -> Finding:
        severity = KINDS[kind].severity
        return Finding(kind, severity, message, culprit=self.caller, function=self.sample.function_name, help=advice)

    def faults(self, outcome: Outcome) -> list[Finding]:
        """What an outcome shows by itself."""
        name = self.sample.function_name
        if outcome.findings:
            return list(outcome.findings)
        if outcome.ended:
            return [self.finding("wild-access", f"{name} {outcome.ended}", "run the call under a debugger")]
        if outcome.uninitialized:
            message = f"{name} leaves {counted(outcome.uninitialized, 'element')} of a result or gradient unwritten"
            return [self.finding(UNWRITTEN, message, "write every element of the output, or allocate it with `zeros`")]
        return []

    def mismatches(self, plan: Plan, outcome: Outcome, expected: Outcome) -> list[Finding]:
        assert self.reference
        if not (difference := self.reference.difference(plan, outcome, expected)):
            return []
        finding = self.finding(MISMATCH, difference.summary, None)
        finding.notes += filter(None, [difference.detail])
        return [finding]

    def __call__(self, variant: Variant) -> Verdict:
        if variant not in self._verdicts:
            self._verdicts[variant] = self._judge(self.plan(variant))
        return self._verdicts[variant]

    def _judge(self, plan: Plan) -> Verdict:
        """Most variants pass, and share a process. A failure must show without what the others have left there."""
        outcome = self.replay(plan)
        verdict = self._verdict(plan, outcome)
        if verdict.findings and not outcome.is_isolated:
            return self._judge(dataclasses.replace(plan, shares_process=False))
        return verdict

    def _verdict(self, plan: Plan, outcome: Outcome) -> Verdict:
        variant = plan.variant
        assert variant
        if not outcome.findings and outcome.ended and outcome.ended.startswith(_STOPS):
            return Verdict(is_refused=True, stopped=outcome.ended)
        elements = sum(each.numel() for each in outcome.returned if isinstance(each, torch.Tensor))
        verdict = Verdict(self.faults(outcome), seconds=outcome.seconds, elements=elements)
        if outcome.raised and not verdict.findings:
            return Verdict(is_refused=True)
        if self.reference:
            expected = self.reference.expected(plan, outcome)
            verdict.is_compared = not expected.raised
            # The reference says which sizes are meant. That it lacks a dtype says nothing about the function.
            if expected.raised and variant.shapes != Variant.of(self.sample).shapes:
                return Verdict(is_refused=True)
            if verdict.is_compared and not verdict.findings:
                verdict.findings = self.mismatches(plan, outcome, expected)
        elif not verdict.findings:
            verdict.findings = self._left_out(variant, outcome)
            verdict.is_weak = bool(verdict.findings)
        return verdict

    def _left_out(self, variant: Variant, outcome: Outcome) -> list[Finding]:
        """An element may keep its value by chance, but not again when all values are others."""
        for index in self.overwritten:
            if not (untouched := outcome.untouched[index]).any():
                continue
            other = self.outcome(dataclasses.replace(variant, seed=(variant.seed or 0) + 1))
            if other.untouched and torch.equal(other.untouched[index], untouched):
                part = f"{counted(int(untouched.sum()), 'element')} of {self.sample.names[index]}"
                return [self.finding(UNWRITTEN, f"{self.sample.function_name} leaves {part} unwritten", None)]
        return []


@dataclasses.dataclass
class Failure:
    """A variant that shows a fault of the function's."""

    variant: Variant
    control: Callable[[Variant], Variant]  # Takes away what provokes the fault.
    findings: Callable[[Variant], list[Finding]]
    evidence: str
    advice: str
