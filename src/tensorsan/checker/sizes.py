"""Tries other sizes, and tells a fault from a size that the function was never meant for.

A function with a constant size, or with a relation between its arguments that a guess has broken, fails too. So a
failure counts only where the function has shown that it follows the size, and no other argument explains it.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math

from tensorsan.checker import axes, shrinking
from tensorsan.checker.axes import Axis
from tensorsan.checker.gpu import REDZONE_BYTES
from tensorsan.checker.replays import UNFINISHED
from tensorsan.checker.trials import MISMATCH, UNWRITTEN, Failure, Trials, Verdict, same_forward
from tensorsan.checker.variants import Variant, in_words, is_permutation
from tensorsan.finding import Unchecked

LADDER = (1, 2, 3, 7, 16, 17, 33, 64, 65, 127, 129, 256, 257, 513, 1024, 1025)
CONTROLS = (4, 8, 32, 128, 512, 2048)  # Tried only after a failure.
MOST_ROWS = 257  # Long blocks run along a tensor's last dimension.
USUAL_BLOCK = 128  # A sweep that ends before it is listed as a gap.
MOST_ELEMENTS = 1 << 18
MOST_RESULT_ELEMENTS = 1 << 21
SLOW_SECONDS = 3
MOST_SUSPECTS = 16
REFUSE = "or refuse such sizes with an exception"


@dataclasses.dataclass
class Sweep:
    """The verdicts along one axis. `base` passes."""

    trials: Trials
    base: Variant
    axis: Axis
    verdicts: dict[int, Verdict] = dataclasses.field(default_factory=dict)
    ceiling: float = math.inf
    obstacle: str | None = None  # Why nothing above the ceiling is tried.

    @property
    def size(self) -> int:
        return self.axis.size(self.base)

    @property
    def passing(self) -> list[int]:
        return sorted(size for size, verdict in self.verdicts.items() if verdict.passed and size != self.size)

    @property
    def failing(self) -> list[int]:
        return sorted(size for size, verdict in self.verdicts.items() if verdict.findings)

    def at(self, size: int) -> Variant:
        return self.axis.at(self.base, size)

    def passes(self, size: int) -> bool:
        self.try_sizes([size])
        return size in self.verdicts and self.verdicts[size].passed

    def try_sizes(self, sizes: list[int]) -> None:
        for size in sorted(set(sizes) - {0, self.size} - self.verdicts.keys()):
            if size > self.ceiling:
                return
            if not self._fits(size):
                self._stop(size - 1, "the tensors would be too large; a smaller sample leaves more room")
                return
            verdict = self.verdicts[size] = self.trials(self.at(size))
            if size > self.size and verdict.elements > MOST_RESULT_ELEMENTS:
                self._stop(size, "the results would be too large")
            elif size > self.size and (verdict.seconds > SLOW_SECONDS or verdict.stopped == UNFINISHED):
                self._stop(size, "the function takes too long")

    def _stop(self, ceiling: int, obstacle: str) -> None:
        self.ceiling, self.obstacle = ceiling, obstacle

    def _fits(self, size: int) -> bool:
        variant = self.at(size)
        if self.trials.sample.is_on_gpu:  # A wrong guess must not overrun by more than a red zone.
            power = 2 if axes.is_square(self.axis) else 1
            return bool(self.base.largest_bytes * max(size / self.size, 1) ** power <= REDZONE_BYTES)
        return variant.elements <= max(MOST_ELEMENTS, min(4 * self.base.elements, 1 << 24), self.base.elements)


def _made_equal(part: Axis, rest: Axis, variant: Variant) -> Variant:
    return part.at(variant, rest.size(variant))


class Sizes:
    def __init__(self, trials: Trials, start: Variant) -> None:
        self.trials, self.sample, self.start = trials, trials.sample, start
        self.ragged = start  # It passes, with an odd size wherever the function takes one.
        self.axes: list[Axis] = []  # The best guess for each size.
        self.failures: list[tuple[Axis, Failure]] = []
        self.unchecked: list[Unchecked] = []

    def run(self) -> None:
        following: dict[object, str] = {}
        for group in axes.groups(self.start):
            name = group.equal[0].name(self.sample)
            if leader := following.get(group.equal[0]):
                self.unchecked.append(Unchecked(f"{name} on its own", f"it has to change along with {leader}"))
            elif obstacle := self._obstacle(group):
                self.unchecked.append(Unchecked(f"other sizes of {name}", obstacle))
            else:
                following |= dict.fromkeys(self._explore(group).slots, name)

    def _obstacle(self, group: Axis) -> str | None:
        """On a GPU a wrong guess could cost the process its CUDA context, or damage the caller's tensors."""
        if self.sample.is_on_gpu and self.sample.indices:
            return "on a GPU, an index that went out of range could not be recovered from"
        if self.sample.is_on_gpu and group.size(self.start) in self.sample.held_sizes:
            return "the function holds a tensor or a constant of that size, and on a GPU nothing would guard it"
        return None

    def _explore(self, group: Axis) -> Axis:
        """Returns the guess that has held, or else the group."""
        base, sweeps = self.ragged, []
        for guess in axes.guesses(self.start, group):
            sweeps.append(sweep := self._sweep(base, guess))
            if failure := self._proof(sweep):
                self.failures.append((guess, failure))
                self.axes.append(guess)
                return guess
            # An integer that is really a block width makes a guess pass, so the first that passes is the last.
            if sweep.passing and not sweep.failing and (min(sweep.passing) < sweep.size or guess != group):
                break
        best = min(sweeps, key=lambda each: (not each.passing, len(each.failing), -len(each.passing)))
        is_clean = bool(best.passing) and not best.failing
        if is_clean:
            self.axes.append(best.axis)
            odd = [size for size in best.passing if size % 2 and best.size < size <= best.size + 2]
            self.ragged = best.at(odd[0]) if odd and best.size % 2 == 0 else base
        if (axes.is_square(group) or not is_clean) and self._explore_splits(base, group, is_clean):
            return group
        self._say_what_is_open(best)
        if is_clean and axes.is_square(group):
            self._say_if_only_square(base, group)
        return best.axis if is_clean else group

    def _sweep(self, base: Variant, axis: Axis, only_larger: bool = False) -> Sweep:
        sweep = Sweep(self.trials, base, axis)
        size = sweep.size
        is_last = any(s.tensor is not None and s.place == len(base.shapes[s.tensor]) - 1 for s in axis.equal)
        least = size if only_larger else 0
        ladder = [each for each in LADDER if each > least and (is_last or each <= MOST_ROWS)]
        near = [each for each in (size - 1, size + 1, 2 * size) if each > least]
        sweep.try_sizes(near + ladder)
        if sweep.failing:
            sweep.try_sizes([each for each in (size // 2, 3 * size, 4 * size, *CONTROLS) if each > least])
        return sweep

    def _obstacle_to_splits(self, group: Axis) -> str | None:
        if self.sample.is_on_gpu:
            return "on a GPU, a wrong guess could not be recovered from"
        return None if axes.with_integers(self.start, group) == group else "an integer may have to follow either"

    def _explore_splits(self, base: Variant, group: Axis, follows_size: bool) -> bool:
        """Tries dimensions apart that may be equal only by chance. Returns whether that shows a fault."""
        size = group.size(base)
        if self._obstacle_to_splits(group):
            return False
        for part in axes.splits(base, group):
            near, double = self.trials(part.at(base, size + 1)), self.trials(part.at(base, 2 * size))
            failure, rest = None, Axis(tuple(slot for slot in group.equal if slot not in part.equal))
            if double.passed and (near.findings or not follows_size):
                sweep = self._sweep(base, part, only_larger=True)
                failure = self._between_passes(sweep)
            elif follows_size and double.findings and double.is_compared:
                names = " and ".join(slot.name(self.sample) for slot in group.equal)
                evidence = f"it passes while {names} are equal, and the reference does not need them to be"
                advice = f"look for one size or stride that is used in place of another, {REFUSE}"
                if failure := self._failure(Sweep(self.trials, base, part), 2 * size, evidence, advice):
                    failure.control = functools.partial(_made_equal, part, rest)
            if failure:
                self.failures.append((part, failure))
                self.axes = [axis for axis in self.axes if axis != group] + [part, rest]
                return True
        return False

    def _proof(self, sweep: Sweep) -> Failure | None:
        return self._between_passes(sweep) or self._beyond_a_limit(sweep) or self._below_a_limit(sweep)

    def _failure(self, sweep: Sweep, size: int, evidence: str, advice: str) -> Failure | None:
        variant = sweep.at(size)
        verdict = self.trials(variant)
        # New values may break a precondition, as when a float holds an index. The sample's own must fail too.
        needs_own_values = verdict.findings[0].kind != MISMATCH and not verdict.is_weak
        if needs_own_values and not self.trials(dataclasses.replace(variant, seed=None)).findings:
            return None
        return Failure(
            variant,
            lambda each: sweep.axis.at(each, sweep.size),
            lambda each: self.trials(each).findings,
            evidence,
            advice,
        )

    def _between_passes(self, sweep: Sweep) -> Failure | None:
        """No function of one shape works at a smaller and at a larger size than the one at which it fails."""
        # Fewer indices may no longer cover an output, so then only sizes above the sample's count.
        passing = [size for size in sweep.passing if size > sweep.size or not self.sample.indices]
        between = [size for size in sweep.failing if passing and passing[0] < size < passing[-1]]
        if not between or (len(between) < 2 and sweep.verdicts[between[0]].is_weak):
            return None
        size, step = between[0], self._step(sweep)
        if step > 1 and not sweep.verdicts[size].is_compared and self._may_be_meant(sweep, step, size):
            return None
        below, above = max(n for n in passing if n < size), min(n for n in passing if n > size)
        name = sweep.axis.equal[0].name(self.sample)
        evidence = f"it passes when {name} is {below} or {above}, and fails at {size}"
        advice = f"check the bounds of the last block, {REFUSE}"
        if step > 1:
            evidence += f"; the sizes that pass are multiples of {step}"
            advice = f"mask the last, partial block or add a loop for it, {REFUSE}"
        return self._failure(sweep, size, evidence, advice)

    def _step(self, sweep: Sweep) -> int:
        """The number that all passing sizes are multiples of. Very small sizes often pass for having nothing to do."""
        step = math.gcd(sweep.size, *(size for size in sweep.passing if size > min(sweep.size, 3)))
        while step % 2 == 0 and sweep.passes(sweep.size + step // 2):
            step //= 2
        odd = step // (step & -step)
        return step // odd if odd > 1 and sweep.passes(sweep.size + step // odd) else step

    def _may_be_meant(self, sweep: Sweep, step: int, size: int) -> bool:
        """Whether multiples of `step` may be part of what the function means, and not the width of its blocks."""
        if step & (step - 1):  # Records, such as triples.
            return True
        if step == 2 and sweep.verdicts[size].findings[0].kind == UNWRITTEN:  # Pairs, halves, or a middle element.
            return True
        for other in self._others(sweep):
            value = other.size(sweep.base)
            if step % value or (other.is_integer and self._is_block_width(sweep, other)):
                continue
            # If the size has to be a multiple of this argument, it still passes when both have other factors.
            verdict = self.trials(other.at(sweep.at(step // value * (value + 1) * (sweep.size // step | 1)), value + 1))
            if verdict.passed or (verdict.is_refused and value == step):
                return True
        return False

    def _is_block_width(self, sweep: Sweep, integer: Axis) -> bool:
        """It is, if doubling it leaves the results as they are."""
        variant = sweep.at(2 * sweep.size)
        doubled = integer.at(variant, 2 * integer.size(variant))
        if not (self.trials(variant).passed and self.trials(doubled).passed):
            return False
        return same_forward(self.trials.outcome(variant), self.trials.outcome(doubled))

    def _others(self, sweep: Sweep) -> list[Axis]:
        others = axes.groups(self.start) + axes.integers(self.start)
        return [other for other in others if not other.slots & sweep.axis.slots]

    def _beyond_a_limit(self, sweep: Sweep) -> Failure | None:
        """It works up to some size. That is a fault unless the limit is the sample's, or comes with an argument."""
        last = max([sweep.size, *sweep.passing])
        beyond = [size for size in sweep.failing if size > last]
        if not beyond or sweep.verdicts[beyond[0]].is_weak:
            return None
        is_compared = sweep.verdicts[beyond[0]].is_compared
        if last == sweep.size and not (is_compared and max(sweep.passing, default=0) > 1):
            return None
        multiple = beyond[0] + -beyond[0] % sweep.size
        # One that needs multiples of something fails below that size too, and passes again further on.
        if any(sweep.size < size < last for size in sweep.failing) or sweep.passes(multiple):
            return None
        size = beyond[0]
        while size - last > 1:
            middle = (last + size) // 2
            sweep.try_sizes([middle])
            last, size = (last, middle) if middle in sweep.failing else (middle, size)
        if self._repeats_unique_integers(sweep) or self._is_set_elsewhere(sweep, size, last):
            return None
        name = sweep.axis.equal[0].name(self.sample)
        evidence = f"it passes while {name} is at most {last}, and no other argument moves that limit"
        return self._failure(sweep, size, evidence, f"look for a fixed buffer, block or grid of {last}, {REFUSE}")

    def _below_a_limit(self, sweep: Sweep) -> Failure | None:
        """Many functions need some least size. Only a reference can say that a smaller one is meant."""
        if not sweep.failing or not sweep.passing or self.sample.indices:
            return None
        size = max((size for size in sweep.failing if size < sweep.passing[0]), default=0)
        if not size or sweep.passing[0] > sweep.size or not sweep.verdicts[size].is_compared:
            return None
        while size + 1 < sweep.size and not sweep.passes(size + 1) and size + 1 in sweep.failing:
            size += 1
        # The variance of one element and the like are a matter of convention, or all rounding error.
        is_degenerate = size == 1 and sweep.verdicts[size].findings[0].kind == MISMATCH
        if is_degenerate or self._is_set_elsewhere(sweep, size, size + 1):
            return None
        evidence = f"it passes when {sweep.axis.equal[0].name(self.sample)} is {sweep.passing[0]} or more"
        return self._failure(sweep, size, evidence, f"handle inputs that are shorter than one block, {REFUSE}")

    def _repeats_unique_integers(self, sweep: Sweep) -> bool:
        """Indices that must not repeat do so in a longer tensor."""
        tensors = [self.sample.values[slot.tensor] for slot in sweep.axis.slots if slot.tensor is not None]
        whole = [each for each in tensors if not (each.is_floating_point() or each.is_complex())]
        return any(len(each.unique()) == each.numel() and not is_permutation(each) for each in whole)

    def _is_set_elsewhere(self, sweep: Sweep, size: int, limit: int) -> bool:
        """Whether the failure at `size` goes away when other arguments move the same way."""
        others, variant = self._others(sweep), sweep.at(size)
        limits = {limit, *map(math.prod, sweep.at(limit).shapes)}
        if limits & self.sample.held_sizes or len(others) > MOST_SUSPECTS:
            return True
        owners = {slot.tensor for slot in sweep.axis.slots} - {None}
        apart = [other for other in others if not owners & {slot.tensor for slot in other.equal}]
        for chosen in itertools.chain(([other] for other in others), [apart] * (len(apart) > 1)):
            moved = variant
            for other in chosen:
                value = other.size(moved)
                moved = other.at(moved, 2 * value if size > limit else max(value // 2, 1))
            verdict = self.trials(moved)
            if verdict.passed or (verdict.is_refused and any(other.size(variant) == limit for other in chosen)):
                return True
        return False

    def _say_what_is_open(self, sweep: Sweep) -> None:
        name = sweep.axis.equal[0].name(self.sample)
        failing = [size for size in sweep.failing if size > 1 or not sweep.verdicts[size].is_weak]
        stopped = [size for size, verdict in sweep.verdicts.items() if verdict.stopped]
        if failing:
            size = min(failing, key=lambda each: abs(each - sweep.size))
            why = f"at {size}, {sweep.verdicts[size].findings[0].message}, but it may not be meant for that size"
            self.unchecked.append(Unchecked(f"some sizes of {name}", why))
        elif stopped:
            why = f"at {stopped[0]}, {self.sample.function_name} {sweep.verdicts[stopped[0]].stopped}"
            self.unchecked.append(Unchecked(f"some sizes of {name}", why))
        elif not sweep.passing and not sweep.obstacle:
            refuser = "the function or the reference" if self.sample.reference else "the function"
            self.unchecked.append(Unchecked(f"other sizes of {name}", f"{refuser} refuses all that were tried"))
        elif sweep.obstacle and not sweep.verdicts:
            self.unchecked.append(Unchecked(f"other sizes of {name}", sweep.obstacle))
        elif sweep.obstacle and (largest := max(sweep.size, *sweep.verdicts)) <= max(USUAL_BLOCK, sweep.size):
            self.unchecked.append(Unchecked(f"sizes of {name} above {largest}", sweep.obstacle))

    def _say_if_only_square(self, base: Variant, group: Axis) -> None:
        """A faulty transpose and a correct inverse fail alike on other shapes, so only a reference makes it a fault."""
        size, owners = group.size(base), [slot.tensor for slot in group.equal]
        squares = [slot for slot in group.equal if owners.count(slot.tensor) > 1]
        what = "shapes that are not square"
        if obstacle := self._obstacle_to_splits(group):
            return self.unchecked.append(
                Unchecked(what, f"{obstacle}; use a sample whose sizes differ, if it takes one")
            )
        variants = {part: part.at(base, 2 * size) for part in axes.splits(base, group)}
        compares_shapes = any(self.trials(variant).is_refused for variant in variants.values())
        for part, variant in variants.items():
            if not (verdict := self.trials(variant)).findings or verdict.is_weak or not {*part.equal} & {*squares}:
                continue
            # A dimension of another tensor may have to follow, as the inner one of a product does.
            apart = [slot for slot in group.equal if slot.tensor not in {each.tensor for each in part.equal}]
            if compares_shapes or not any(self.trials(variant.resized({slot: 2 * size})).passed for slot in apart):
                why = f"{verdict.findings[0].message}, when {in_words(self.sample, variant)}"
                advice = "that is a fault unless it is meant only for squares, in which case have it raise an exception"
                return self.unchecked.append(Unchecked(what, f"{why}; {advice}"))
        return None

    def shrunk(self, failure: Failure, own: Axis | None = None) -> Variant:
        """A size shrinks only as far as the control passes, or else the fault could turn into another."""
        fault = failure.findings(failure.variant)[0]
        faulty = [axis for axis, _ in self.failures]

        def fails(variant: Variant, axis: Axis) -> bool:
            if not shrinking.same_fault(failure.findings(variant), fault):
                return False
            return (own is not None and axis in faulty) or self.trials(failure.control(variant)).passed

        return shrinking.shrink(failure.variant, sorted(self.axes, key=lambda axis: axis == own), fails)
