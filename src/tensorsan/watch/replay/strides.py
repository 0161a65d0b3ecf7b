"""Finds out whether a call's result depends on its operands' layout, and not just on their values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import torch

from tensorsan.events import Evidence, Form, LayoutDependence, NativePlace, OperandsEvent, Route, Use
from tensorsan.rules import outside_view, strides
from tensorsan.watch import _core, declared, evidence
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand
from tensorsan.watch.replay import axes, results, variants
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Outcome, Sandbox
from tensorsan.watch.replay.variants import Replay

MAX_SUSPECTS = 6


def applies_to(call: ForeignCall) -> bool:
    """Whether any operand is less than a whole contiguous storage."""
    return any(
        operand.from_torch or not operand.view.is_contiguous
        for operand in call.operands
        if not operand.view.is_contiguous or len(operand.view.span) < operand.view.storage_bytes
    )


def experiment(call: ForeignCall) -> Evidence | None:
    """Returns what is proved. Notes are recorded here, since they are no reason to skip the other checks."""
    found: list[Evidence]
    found, call.has_workspace = Sandbox(lambda: _Experiment(call).run(), call.storages).value()
    proved = next((each for each in found if not each.note), None)
    if found and not proved:
        found[0].title = call.title
        evidence.record(found[0])
    return proved


class _Experiment:
    """Runs in the sandbox, and starts a further one for each replay."""

    def __init__(self, call: ForeignCall) -> None:
        call.unbox()
        self.call = call
        self.has_workspace = False
        self.integers = call.integers()
        self.before = [Values.of(operand.view) for operand in call.operands]
        self.baseline = self.replay(variants.run)

    def run(self) -> tuple[list[Evidence], bool]:
        return self.verdict(), self.has_workspace

    def replay(self, variant: Callable[..., Replay], *args: object) -> Outcome:
        return Sandbox(functools.partial(variant, self.call, *args)).outcome()

    def differs(self, outcome: Outcome) -> bool:
        if outcome.failure or self.baseline.failure:
            return bool(outcome.fault) != bool(self.baseline.fault) and not (outcome.failure and self.baseline.failure)
        return not self.baseline.value.agrees_with(outcome.value, self.before)

    def verdict(self) -> list[Evidence]:
        if self.baseline.failure and not self.baseline.fault:  # A call may refuse its arguments by raising.
            return []
        stray = self.judge_stray_write()
        if stray and not stray.note:
            return [stray]
        # A kernel that reads or writes around a view has nothing there in a contiguous copy.
        reads_gaps, found = self.try_gaps()
        if not reads_gaps and (self.baseline.failure or not self.baseline.value.outside):
            found = self.try_dense()
        return [each for each in (stray, found) if each]

    def dependence(self, operand: LiveOperand, reads_gaps: bool = False, note: bool = False) -> LayoutDependence:
        is_bare = self.call.is_bare(operand)
        return LayoutDependence(operand=operand.record, reads_gaps=reads_gaps, is_bare=is_bare, note=note)

    def judge_stray_write(self) -> Evidence | None:
        if self.baseline.failure or not (damage := self.baseline.value.outside):
            return None
        nearest = min(self.call.operands, key=lambda a: outside_view.distance(a.view, damage.start, a.use is Use.READ))
        is_attributed = not nearest.was_given_earlier
        if variants.can_move(self.call, nearest.view.storage):
            moved = self.replay(variants.with_moved_storage, nearest.view.storage)
            self.has_workspace = not moved.failure and not moved.value.outside
            if self.has_workspace:  # It has its own way to those bytes.
                return None
            is_attributed |= not moved.failure
        marked = self.replay(variants.with_other_margins, nearest.view)
        if not marked.failure and (wider := marked.value.outside) and outside_view.is_halo(nearest.view, wider):
            damage, self.has_workspace = wider, True  # The core may see only one side change.
        found = outside_view.judge(nearest.record, damage, is_attributed)
        if found and is_attributed:
            found.native = self.find_store(self.baseline.value.outside.start)
        return found

    def find_store(self, address: int) -> list[NativePlace]:
        """The machine code that changes this byte. Code that is interpreted or compiled on the fly has no lines."""
        call = self.call
        if not call.route.is_direct and call.route is not Route.OPERATOR:
            return []
        places = _core.sandbox_find_store(address, functools.partial(call.function, *call.args, **call.kwargs))
        return [NativePlace(library=library, offset=offset, symbol=symbol) for library, offset, symbol in places]

    def try_gaps(self) -> tuple[bool, Evidence | None]:
        """Whether the result depends on bytes between a view's elements, and what to say about that."""
        suspects = [operand for operand in self.call.operands if not operand.view.is_dense]
        if not suspects or self.baseline.failure or not self.differs(self.replay(variants.with_other_gaps, suspects)):
            return False, None
        if self.differs(self.replay(variants.run)):  # It reads the clock, or the like.
            return False, None
        guilty = self.narrow(variants.with_other_gaps, suspects)
        view = guilty.view
        # A stencil may look beyond the view's edge. Only a kernel that follows the strides gets to the last element.
        if len(view.span) > view.numel * view.itemsize and self.matters(guilty, view.span[-view.itemsize :]):
            return True, self.dependence(guilty, reads_gaps=True, note=True) if guilty.has_extent else None
        if guilty.has_extent or any(self.stops_at(guilty, taken.span.stop) for taken in strides.misreadings(view)):
            return True, self.dependence(guilty, reads_gaps=True)
        return True, self.dependence(guilty, reads_gaps=True, note=True)

    def matters(self, operand: LiveOperand, span: range) -> bool:
        changes = (self.replay(variants.with_other_bytes, operand, span, sign) for sign in (1, -1))
        return bool(span) and any(map(self.differs, changes))

    def stops_at(self, operand: LiveOperand, end: int) -> bool:
        """Whether the call reads the operand's storage right up to this address, and no further."""
        view = operand.view
        if end > view.storage.stop:
            return self.matters(operand, self.elements_from(operand, view.storage.stop - view.itemsize))
        return self.matters(operand, range(end - view.itemsize, end)) and not self.matters(
            operand, self.elements_from(operand, end)
        )

    @staticmethod
    def elements_from(operand: LiveOperand, start: int) -> range:
        stop = operand.view.storage.stop
        return range(start, stop - (stop - start) % operand.view.itemsize)

    def try_dense(self) -> Evidence | None:
        suspects = [operand for operand in self.call.operands if self.can_be_made_dense(operand)]
        if not suspects or self.writes_through_alias(suspects):
            return None
        dense = self.replay(variants.with_dense, suspects)
        if not dense.failure and not self.differs(dense):
            return None
        if not self.baseline.failure and (self.baseline.value.drew_random or self.differs(self.replay(variants.twice))):
            return None
        follows = {operand: self.follows_strides(operand) for operand in suspects}
        unaware = [operand for operand in suspects if not follows[operand]]
        if unaware and unaware != suspects:
            dense = self.replay(variants.with_dense, unaware)
        if not unaware or dense.failure or not self.differs(dense):
            return None
        guilty = self.narrow(variants.with_dense, sorted(unaware, key=lambda operand: follows[operand] is None))
        if lost := self.find_lost_write(unaware, dense.value):
            return lost
        if not self.baseline.failure and not self.depends_on_values(guilty):
            return None
        if follows[guilty] is None and strides.is_permuted(guilty.view):
            taken = strides.without_last_stride(guilty.view, self.integers_for(guilty))
            if taken and not self.baseline.failure and self.stops_at(guilty, taken.span.stop):
                return replace(self.dependence(guilty), taken=taken)
            # A kernel that is written for one operand's layout may well be written for the others'.
            is_specialised = any(follows[a] and self.differs(self.replay(variants.with_dense, [a])) for a in suspects)
            if is_specialised and not self.call.gets_layout(guilty):
                return None
            if is_specialised or self.may_be_meant(guilty):
                return self.dependence(guilty, note=True)
        return self.dependence(guilty)

    def find_lost_write(self, suspects: list[LiveOperand], dense: Replay) -> Evidence | None:
        if self.baseline.failure or any(self.baseline.value.operands):
            return None
        returned = self.baseline.value.returned
        for operand, written in zip(self.call.operands, dense.operands, strict=True):
            if operand in suspects and written:
                # A call that returns the same result either way may want no more than scratch space.
                is_scratch = bool(returned) and results.agree(returned, dense.returned)
                return OperandsEvent(kind="lost-write", operands=[operand.record], note=is_scratch)
        return None

    def can_be_made_dense(self, operand: LiveOperand) -> bool:
        view, integers = operand.view, self.integers_for(operand)
        is_permuted = strides.is_permuted(view)
        if operand.is_whole_block or (is_permuted and strides.lists_strides(view, integers)):
            return False
        if self.call.is_bare(operand):
            return is_permuted
        if self.call.route is Route.NUMBA:  # It compiles anew for each layout.
            return False
        if not is_permuted and strides.may_be_told(view, integers):
            return False
        has_offset = operand.form is Form.TENSOR and view.data != view.base
        has_dtype = operand.form is Form.ARRAY or hasattr(torch, view.dtype)
        return operand.object is not None and has_dtype and (has_offset or not view.is_contiguous)

    def integers_for(self, operand: LiveOperand) -> list[int]:
        return self.integers if operand.bound_with is None else operand.bound_with

    def follows_strides(self, operand: LiveOperand) -> bool | None:
        if not strides.is_permuted(operand.view):
            return None
        return declared.asks_for_fortran_order(self.call, operand) or axes.follows_strides(self.call, operand)

    def may_be_meant(self, operand: LiveOperand) -> bool:
        """Whether a correct program could have its permuted tensor taken in memory order by this call."""
        view = operand.view
        if not self.call.gets_layout(operand) or strides.may_be_told(view, self.integers_for(operand)):
            return True
        if strides.is_square(view) and self.call.has_options():  # One of them may ask for the transpose.
            return True
        returned = [] if self.baseline.failure else self.baseline.value.returned
        shapes = [values.shape for values in (*self.before, *returned) if isinstance(values, Values)]
        return any(len(shape) == 1 and shape[0] >= view.numel for shape in shapes)  # It is packed into a flat buffer.

    def writes_through_alias(self, suspects: list[LiveOperand]) -> bool:
        """Copies would not see each other's writes."""
        written = [] if self.baseline.failure else self.baseline.value.operands
        return any(
            a.view != b.view and a.view.span.start < b.view.span.stop and b.view.span.start < a.view.span.stop
            for a, values in zip(self.call.operands, written, strict=False)
            for b in self.call.operands
            if values and (a in suspects or b in suspects)
        )

    def depends_on_values(self, operand: LiveOperand) -> bool:
        """A function that only returns a stride or an address does not."""
        if any(self.baseline.value.operands):
            return True
        others = (self.replay(variants.with_other_values, operand, byte) for byte in (0, 0x3F))
        return any(other.failure or other.value.returned != self.baseline.value.returned for other in others)

    def narrow(self, variant: Callable[..., Replay], suspects: list[LiveOperand]) -> LiveOperand:
        """The first suspect that makes a difference by itself."""
        alone = (s for s in suspects[:MAX_SUSPECTS] if len(suspects) == 1 or self.differs(self.replay(variant, [s])))
        return next(alone, suspects[0])
