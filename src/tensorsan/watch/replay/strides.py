"""Finds out whether a call's result depends on its arguments' layout, and not just on their values."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable

from tensorsan.events import Evidence, Form, LayoutDependence, OperandsEvent, Route
from tensorsan.rules import outside_view, strides
from tensorsan.watch import declared, evidence
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import axes, results, variants
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Outcome, Sandbox
from tensorsan.watch.replay.variants import Replay

MAX_SUSPECTS = 6

# For each thread whose current call has had this experiment: whether it has a workspace or a halo around its arguments.
_workspaces: dict[int, bool] = {}


def applies_to(call: ForeignCall) -> bool:
    """Whether any argument is less than a whole contiguous storage."""
    return any(
        argument.from_torch or not argument.view.is_contiguous
        for argument in call.arguments
        if not argument.view.is_contiguous or len(argument.view.span) < argument.view.storage_bytes
    )


def experiment(call: ForeignCall) -> Evidence | None:
    """Returns what is proved. Notes are recorded here, since they are no reason to skip the other checks."""
    keep = [argument.view.storage for argument in call.arguments]
    found: list[Evidence]
    found, has_workspace = Sandbox(functools.partial(_experiment_in_sandbox, call), keep).value()
    if not call.title:  # The core does not see such a call, and so will not ask.
        _workspaces[threading.get_ident()] = has_workspace
    proved = next((each for each in found if not each.note), None)
    if found and not proved:
        found[0].title = call.title
        evidence.record(found[0])
    return proved


def found_workspace() -> bool | None:
    """None if the call was not replayed. The core asks this once after each inspection."""
    return _workspaces.pop(threading.get_ident(), None)


def _experiment_in_sandbox(call: ForeignCall) -> tuple[list[Evidence], bool]:
    run = _Experiment(call)
    return run.verdict(), run.has_workspace


class _Experiment:
    """Runs in the sandbox, and starts a further one for each replay."""

    def __init__(self, call: ForeignCall) -> None:
        call.unbox()
        self.call = call
        self.has_workspace = False
        self.integers = call.integers()
        self.before = [Values.of(argument.view) for argument in call.arguments]
        self.baseline = self.replay(variants.run)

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

    def dependence(self, argument: Argument, reads_gaps: bool = False, note: bool = False) -> LayoutDependence:
        is_bare = self.call.is_bare(argument)
        return LayoutDependence(operand=argument.operand, reads_gaps=reads_gaps, is_bare=is_bare, note=note)

    def judge_stray_write(self) -> Evidence | None:
        if self.baseline.failure or not (damage := self.baseline.value.outside):
            return None
        nearest = min(self.call.arguments, key=lambda a: outside_view.distance(a.view, damage.start, a.read_only))
        is_attributed = not nearest.was_handed
        if variants.can_move(self.call, nearest.view.storage):
            moved = self.replay(variants.with_moved_storage, nearest.view.storage)
            self.has_workspace = not moved.failure and not moved.value.outside
            if self.has_workspace:  # It has its own way to those bytes.
                return None
            is_attributed |= not moved.failure
        marked = self.replay(variants.with_other_margins, nearest.view)
        if not marked.failure and (wider := marked.value.outside) and outside_view.is_halo(nearest.view, wider):
            damage, self.has_workspace = wider, True  # The core may see only one side change.
        return outside_view.judge(nearest.operand, damage, is_attributed)

    def try_gaps(self) -> tuple[bool, Evidence | None]:
        """Whether the result depends on bytes between a view's elements, and what to say about that."""
        suspects = [argument for argument in self.call.arguments if not argument.view.is_dense]
        if not suspects or self.baseline.failure or not self.differs(self.replay(variants.with_other_gaps, suspects)):
            return False, None
        if self.differs(self.replay(variants.run)):  # It reads the clock, or the like.
            return False, None
        guilty = self.narrow(variants.with_other_gaps, suspects)
        view = guilty.view
        # A stencil may look beyond the view's edge. Only a kernel that follows the strides gets to the last element.
        if len(view.span) > view.numel * view.itemsize and self.matters(guilty, view.span[-view.itemsize :]):
            return True, self.dependence(guilty, reads_gaps=True, note=True) if guilty.declared else None
        if guilty.declared or any(self.stops_at(guilty, taken.span.stop) for taken in strides.misreadings(view)):
            return True, self.dependence(guilty, reads_gaps=True)
        return True, self.dependence(guilty, reads_gaps=True, note=True)

    def matters(self, argument: Argument, span: range) -> bool:
        changes = (self.replay(variants.with_other_bytes, argument, span, sign) for sign in (1, -1))
        return bool(span) and any(map(self.differs, changes))

    def stops_at(self, argument: Argument, end: int) -> bool:
        """Whether the call reads the argument's storage right up to this address, and no further."""
        view = argument.view
        if end > view.storage.stop:
            return self.matters(argument, self.elements_from(argument, view.storage.stop - view.itemsize))
        return self.matters(argument, range(end - view.itemsize, end)) and not self.matters(
            argument, self.elements_from(argument, end)
        )

    @staticmethod
    def elements_from(argument: Argument, start: int) -> range:
        stop = argument.view.storage.stop
        return range(start, stop - (stop - start) % argument.view.itemsize)

    def try_dense(self) -> Evidence | None:
        suspects = [argument for argument in self.call.arguments if self.can_be_made_dense(argument)]
        if not suspects or self.writes_through_alias(suspects):
            return None
        dense = self.replay(variants.with_dense, suspects)
        if not dense.failure and not self.differs(dense):
            return None
        if not self.baseline.failure and (self.baseline.value.drew_random or self.differs(self.replay(variants.twice))):
            return None
        follows = {argument: self.follows_strides(argument) for argument in suspects}
        unaware = [argument for argument in suspects if not follows[argument]]
        if unaware and unaware != suspects:
            dense = self.replay(variants.with_dense, unaware)
        if not unaware or dense.failure or not self.differs(dense):
            return None
        guilty = self.narrow(variants.with_dense, sorted(unaware, key=lambda argument: follows[argument] is None))
        if lost := self.find_lost_write(unaware, dense.value):
            return lost
        if not self.baseline.failure and not self.depends_on_values(guilty):
            return None
        if follows[guilty] is None and strides.is_permuted(guilty.view):
            # A kernel that is written for one argument's layout may well be written for the others'.
            is_specialised = any(follows[a] and self.differs(self.replay(variants.with_dense, [a])) for a in suspects)
            if is_specialised and not self.call.gets_layout(guilty):
                return None
            if is_specialised or self.may_be_meant(guilty):
                return self.dependence(guilty, note=True)
        return self.dependence(guilty)

    def find_lost_write(self, suspects: list[Argument], dense: Replay) -> Evidence | None:
        if self.baseline.failure or any(self.baseline.value.arguments):
            return None
        returned = self.baseline.value.returned
        for argument, written in zip(self.call.arguments, dense.arguments, strict=True):
            if argument in suspects and written:
                # A call that returns the same result either way may want no more than scratch space.
                is_scratch = bool(returned) and results.agree(returned, dense.returned)
                return OperandsEvent(kind="lost-write", operands=[argument.operand], note=is_scratch)
        return None

    def can_be_made_dense(self, argument: Argument) -> bool:
        view, integers = argument.view, self.integers_for(argument)
        is_permuted = strides.is_permuted(view)
        if argument.vague or (is_permuted and strides.lists_strides(view, integers)):
            return False
        if self.call.is_bare(argument):
            return is_permuted
        if self.call.route is Route.NUMBA:  # It compiles anew for each layout.
            return False
        if not is_permuted and strides.may_be_told(view, integers):
            return False
        has_offset = argument.form is Form.TENSOR and view.data != view.base
        has_dtype = argument.form is Form.ARRAY or hasattr(sys.modules["torch"], view.dtype)
        return argument.object is not None and has_dtype and (has_offset or not view.is_contiguous)

    def integers_for(self, argument: Argument) -> list[int]:
        return self.integers if argument.held_with is None else argument.held_with

    def follows_strides(self, argument: Argument) -> bool | None:
        if not strides.is_permuted(argument.view):
            return None
        return declared.asks_for_fortran_order(self.call, argument) or axes.follows_strides(self.call, argument)

    def may_be_meant(self, argument: Argument) -> bool:
        """Whether a correct program could have its permuted tensor taken in memory order by this call."""
        view = argument.view
        if not self.call.gets_layout(argument) or strides.may_be_told(view, self.integers_for(argument)):
            return True
        if strides.is_square(view) and self.call.has_options():  # One of them may ask for the transpose.
            return True
        returned = [] if self.baseline.failure else self.baseline.value.returned
        shapes = [values.shape for values in (*self.before, *returned) if isinstance(values, Values)]
        return any(len(shape) == 1 and shape[0] >= view.numel for shape in shapes)  # It is packed into a flat buffer.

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
        others = (self.replay(variants.with_other_values, argument, byte) for byte in (0, 0x3F))
        return any(other.failure or other.value.returned != self.baseline.value.returned for other in others)

    def narrow(self, variant: Callable[..., Replay], suspects: list[Argument]) -> Argument:
        """The first suspect that makes a difference by itself."""
        alone = (s for s in suspects[:MAX_SUSPECTS] if len(suspects) == 1 or self.differs(self.replay(variant, [s])))
        return next(alone, suspects[0])
