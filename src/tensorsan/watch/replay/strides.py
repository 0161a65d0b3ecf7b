"""Finds out whether a call's result depends on its arguments' layout, and not just on their values."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from tensorsan.checks import outside_view, strides
from tensorsan.checks.claim import Claim
from tensorsan.watch import declared
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import axes, trials
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Child, Outcome
from tensorsan.watch.replay.trials import Trial

MAX_SUSPECTS = 6


def applies_to(call: ForeignCall) -> bool:
    """Whether any argument is less than a whole contiguous storage."""
    return any(
        argument.from_torch or not argument.view.is_contiguous
        for argument in call.arguments
        if not argument.view.is_contiguous or len(argument.view.span) < argument.view.storage_bytes
    )


def examine(call: ForeignCall, deadline: float) -> Claim | None:
    keep = [argument.view.storage for argument in call.arguments]
    claim: Claim | None = Child(lambda: _Examination(call).verdict(), keep).value(deadline)
    return claim


class _Examination:
    """Runs in the sandbox, and starts a further copy for each trial."""

    def __init__(self, call: ForeignCall) -> None:
        call.unbox()
        self.call = call
        self.integers = call.integers()
        self.before = [Values.of(argument.view) for argument in call.arguments]
        self.baseline = self.attempt(trials.run)

    def attempt(self, trial: Callable[..., Trial], *args: object) -> Outcome:
        return Child(functools.partial(trial, self.call, *args)).outcome()

    def differs(self, outcome: Outcome) -> bool:
        if outcome.failure or self.baseline.failure:
            return bool(outcome.fault) != bool(self.baseline.fault) and not (outcome.failure and self.baseline.failure)
        return not self.baseline.value.agrees_with(outcome.value, self.before)

    def verdict(self) -> Claim | None:
        if self.baseline.failure and not self.baseline.fault:  # It refuses these arguments, as is its right.
            return None
        if not self.baseline.failure and (damage := self.baseline.value.outside):
            nearest = min(self.call.arguments, key=lambda a: outside_view.distance(a.view, damage.start, a.read_only))
            return outside_view.claim(nearest.view, nearest.name, damage)
        return self.try_gaps() or self.try_dense()

    def try_gaps(self) -> Claim | None:
        suspects = [argument for argument in self.call.arguments if not argument.view.is_dense]
        if not suspects or self.baseline.failure or not self.differs(self.attempt(trials.with_other_gaps, suspects)):
            return None
        if self.differs(self.attempt(trials.run)):  # It reads the clock, or the like.
            return None
        guilty = self.narrow(trials.with_other_gaps, suspects)
        # A stencil may look beyond the view's edge. Only a kernel that follows the strides gets to the last element.
        has_gaps = len(guilty.view.span) > guilty.view.numel * guilty.view.itemsize
        if (
            has_gaps
            and self.is_told_layout(guilty)
            and self.differs(self.attempt(trials.with_other_last_element, guilty))
        ):
            return None
        return strides.claim(guilty.view, guilty.name, self.call.is_bare(guilty), reads_gaps=True)

    def try_dense(self) -> Claim | None:
        suspects = [argument for argument in self.call.arguments if self.can_be_made_dense(argument)]
        if not suspects or self.writes_through_alias(suspects):
            return None
        dense = self.attempt(trials.with_dense, suspects)
        if not dense.failure and not self.differs(dense):
            return None
        unaware = [argument for argument in suspects if not self.knows_layout(argument)]
        if unaware and unaware != suspects:
            suspects, dense = unaware, self.attempt(trials.with_dense, unaware)
        if not unaware or dense.failure or not self.differs(dense):
            return None
        guilty = self.narrow(trials.with_dense, suspects)
        if not self.baseline.failure:
            if self.baseline.value.drew_random or self.differs(self.attempt(trials.twice)):
                return None
            for index, argument in enumerate(self.call.arguments):
                if argument in suspects and dense.value.arguments[index] and not any(self.baseline.value.arguments):
                    return strides.lost_write(argument.view, argument.name)
            if not self.depends_on_values(guilty):
                return None
        return strides.claim(guilty.view, guilty.name, self.call.is_bare(guilty), reads_gaps=False)

    def can_be_made_dense(self, argument: Argument) -> bool:
        view = argument.view
        if argument.vague:
            return False
        if self.call.is_bare(argument):
            is_permuted = view.is_dense and not view.is_contiguous
            return is_permuted and not strides.lists_strides(view, self.integers_for(argument))
        if self.call.route == "numba" or self.is_told_layout(argument):  # numba compiles anew for each layout.
            return False
        has_offset = argument.route == "tensor" and view.data != view.base
        has_dtype = argument.route == "array" or hasattr(sys.modules["torch"], view.dtype)
        return argument.object is not None and has_dtype and (has_offset or not view.is_contiguous)

    def integers_for(self, argument: Argument) -> list[int]:
        return self.integers if argument.held_with is None else argument.held_with

    def is_told_layout(self, argument: Argument) -> bool:
        views = [other.view for other in self.call.arguments]
        return strides.is_told_layout(argument.view, self.integers_for(argument), views)

    def knows_layout(self, argument: Argument) -> bool:
        """A size often equals a stride, and a flag may stand for one, so an experiment goes before the numbers."""
        if not self.call.is_bare(argument):
            return False
        if declared.asks_for_fortran_order(self.call, argument):
            return True
        seen = axes.follows_strides(self.call, argument)
        return self.is_told_layout(argument) if seen is None else seen

    def writes_through_alias(self, suspects: list[Argument]) -> bool:
        """Copies would not see each other's writes."""
        written = [] if self.baseline.failure else self.baseline.value.arguments
        return any(
            a.view != b.view and a.view.span.start < b.view.span.stop and b.view.span.start < a.view.span.stop
            for a, values in zip(self.call.arguments, written, strict=False)
            for b in self.call.arguments
            if values and (a in suspects or b in suspects)
        )

    def depends_on_values(self, argument: Argument) -> bool:
        """A function that only returns a stride or an address does not."""
        if any(self.baseline.value.arguments):
            return True
        others = (self.attempt(trials.with_other_values, argument, byte) for byte in (0, 0x3F))
        return any(other.failure or other.value.returned != self.baseline.value.returned for other in others)

    def narrow(self, trial: Callable[..., Trial], suspects: list[Argument]) -> Argument:
        """The first suspect that makes a difference by itself."""
        alone = (s for s in suspects[:MAX_SUSPECTS] if len(suspects) == 1 or self.differs(self.attempt(trial, [s])))
        return next(alone, suspects[0])
