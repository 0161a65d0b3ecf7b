"""Decides which layouts to try, and what each outcome means."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorsan.checker.layouts import GRADIENT_LAYOUTS, LAYOUTS
from tensorsan.checker.replays import UNFINISHED, Outcome, Plan
from tensorsan.checker.sample import Sample
from tensorsan.finding import Finding, Frame
from tensorsan.grammar import counted
from tensorsan.kinds import KINDS
from tensorsan.watch.replay import results

# `run` can only suspect these, and gives a note. Here an experiment proves them or rules them out.
LAYOUT_KINDS = ("write-outside-view", "strides-ignored", "lost-write")


def agree(first: Any, second: Any) -> bool:
    if isinstance(first, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return (first.shape, first.dtype) == (second.shape, second.dtype) and results.tensors_agree(first, second)
    return type(first) is type(second) and results.agree(first, second)


def _same_forward(first: Outcome, second: Outcome) -> bool:
    return agree(first.returned, second.returned) and agree(first.arguments, second.arguments)


def _failed(outcome: Outcome) -> bool:
    return bool(outcome.findings or outcome.ended or outcome.uninitialized)


class Experiments:
    """`replay` runs one plan. It must return even if the function crashes."""

    def __init__(self, sample: Sample, replay: Callable[[Plan], Outcome], caller: Frame | None) -> None:
        self.sample, self._replay, self.caller = sample, replay, caller
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.outputs: list[Any] = []

    def replay(self, plan: Plan) -> Outcome:
        """A write outside an argument is always a fault here. Other notes on layouts give way to comparing results."""
        outcome = self._replay(plan)
        shapes = [tuple(tensor.shape) for tensor in self.sample.tensors]
        for finding in outcome.findings:
            is_outside = finding.kind == "write-outside-view" and finding.tensor and finding.tensor.shape in shapes
            if is_outside and finding.severity == "note":
                finding.severity = KINDS[finding.kind].severity
                finding.help = "call `.contiguous()` on it and copy the result back, or write only its elements"
        outcome.findings = [f for f in outcome.findings if f.severity != "note" or f.kind not in LAYOUT_KINDS]
        return outcome

    def run(self) -> list[Finding] | str:
        """The findings, or why the function does not work on the sample itself."""
        base = Plan(backward=True)
        baseline = self.replay(base)
        if baseline.ended == UNFINISHED and not baseline.findings:
            return "it does not finish in a forked process, as happens when it needs threads that were started earlier"
        if baseline.raised or not (baseline.outputs or _failed(baseline)):  # It is not differentiable.
            base = Plan()
            baseline = self.replay(base)
        if _failed(baseline):
            self.judge(base, baseline, None)
            return list(self.findings.values())
        if baseline.raised:
            return baseline.raised
        self.outputs = baseline.outputs
        again = self.replay(dataclasses.replace(base, twice=True))
        is_deterministic = _same_forward(baseline, again) and agree(baseline.gradients, again.gradients)
        for plan in self.plans(base, baseline):
            reference = baseline
            if not plan.layout.keeps_values:
                reference = self.replay(dataclasses.replace(plan, as_reference=True))
            if not _failed(reference) and not reference.raised:  # Expanded values may break a precondition.
                self.judge(plan, self.replay(plan), reference if is_deterministic else None)
        self.try_empty(base)
        return list(self.findings.values())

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
        if first is None or {len(tensors[first]), tensors[first].numel()} & self.sample.integers:
            return
        alike = [(i, d) for i, t in enumerate(tensors) for d, size in enumerate(t.shape) if size == len(tensors[first])]
        leading = [(index, dimension) for index, dimension in alike if dimension == 0]
        indices = [i for i, t in enumerate(tensors) if t.dtype in (torch.int32, torch.int64) and (i, 0) not in leading]
        if indices:  # They may point into what has been emptied.
            return
        outcomes = []
        for emptied in dict.fromkeys(map(tuple, (leading, leading[:1], alike))):
            outcomes.append((plan := dataclasses.replace(base, emptied=emptied), self.replay(plan)))
            if not _failed(outcomes[-1][1]):
                return
        self.judge(*outcomes[0], None)

    def judge(self, plan: Plan, outcome: Outcome, reference: Outcome | None) -> None:
        name = self.sample.function_name
        found = list(outcome.findings)
        if not found and outcome.ended:
            found = [self.finding("wild-access", f"{name} {outcome.ended}", "run the call below under a debugger")]
        elif not found and outcome.uninitialized:
            part = counted(outcome.uninitialized[1], "element")
            advice = "write every element of the output, or allocate it with `zeros`"
            found = [
                self.finding("uninitialized-read", f"{name} leaves {part} of a result or gradient unwritten", advice)
            ]
        elif not found and reference and not outcome.raised:
            advice = "call `.contiguous()` on it first, or use its strides; `empty_like` keeps an input's strides too"
            if set(reference.changed) & set(plan.chosen) and not outcome.changed:
                advice = "it writes to its own `.contiguous()` copy: have it `copy_` that back"
                found = [self.finding("lost-write", f"{name} no longer writes to its argument", advice)]
            elif not _same_forward(reference, outcome):
                found = [self.finding("strides-ignored", f"{name} gives another result for the same values", advice)]
            elif not agree(reference.gradients, outcome.gradients):
                message = f"the backward of {name} gives another gradient for the same values"
                found = [self.finding("strides-ignored", message, advice)]
        for finding in found:
            self.add(finding, plan)

    def finding(self, kind: str, message: str, advice: str) -> Finding:
        return Finding(
            kind, KINDS[kind].severity, message, culprit=self.caller, function=self.sample.function_name, help=advice
        )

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

    def describe(self, plan: Plan) -> tuple[str, list[str]]:
        names, tensors = self.sample.names, self.sample.tensors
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
