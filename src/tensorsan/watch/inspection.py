"""The closer look that Python takes at the first foreign calls from each line, and now and then at a later one."""

from __future__ import annotations

import dataclasses
from typing import Any

from tensorsan.events import Form, Route
from tensorsan.geometry import View
from tensorsan.rules import dtypes
from tensorsan.watch import _core, evidence
from tensorsan.watch.declared import buffer_view, declared_type
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand
from tensorsan.watch.replay import schedule

MAX_OBJECTS = 64
MAX_BOUND = 16

# The memory that native objects were given, such as an inference session's bindings, by the object's id.
# An entry that has gone stale is harmless: a replay of the call shows that it does not depend on that memory.
_bound: dict[int, dict[View, LiveOperand]] = {}


def on_foreign_call(
    route: str, origin: tuple[Any, ...], operands: list[dict[str, Any]], incomplete: bool, others_busy: bool
) -> bool | None:
    """Returns the call's `has_workspace`."""
    call = ForeignCall.of(Route(route), origin, operands)
    for operand in call.operands:
        view = buffer_view(operand) if operand.is_whole_block else operand.view
        declared = view and declared_type(call, operand)
        if view and declared and (mismatch := dtypes.check(dataclasses.replace(operand.record, view=view), declared)):
            evidence.record(mismatch)
            return None
    call.operands = [operand for operand in call.operands if operand.device is None]
    if any(operand.is_broken for operand in call.operands):
        return None
    if call.route is Route.EXTENSION:
        _track_bound(call)
    schedule.consider(call, incomplete, others_busy)
    return call.has_workspace


def _track_bound(call: ForeignCall) -> None:
    """A call with operands may bind them to its object. A call without any is given what was bound before."""
    objects = [getattr(call.function, "__self__", None), *call.args, *call.kwargs.values()]
    given = [a for a in call.operands if a.form in (Form.ADDRESS, Form.TENSOR) and a.id and not a.is_whole_block]
    given = [operand for operand in given if not operand.is_in_object]  # Those come along with their object.
    for bound in [_bound[id(value)] for value in objects if id(value) in _bound and not given]:
        if len(bound) <= MAX_BOUND:  # With some left out, a write to one of those would seem to be outside every view.
            call.operands += [operand for operand in bound.values() if _is_alive(operand)]
        else:
            _core.unchecked(f"the memory that was bound for {call.name}", f"there are more than {MAX_BOUND} buffers")
    for native_object in filter(_is_native_object, objects[:2] if given else ()):
        if len(_bound) >= MAX_OBJECTS:
            del _bound[next(iter(_bound))]
        bound = _bound.setdefault(id(native_object), {})
        for view in [view for view, operand in bound.items() if not _is_alive(operand)]:
            del bound[view]
        integers = call.integers()
        for operand in given[: MAX_BOUND + 1 - len(bound)]:
            bound[operand.view] = dataclasses.replace(operand, object=None, word=0, is_bound=True, bound_with=integers)
        _core.note_keeper(type(native_object))


def _is_native_object(value: object) -> bool:
    module = type(value).__module__.partition(".")[0]
    return module not in ("builtins", "torch", "numpy", "ctypes") and not module.startswith(("pybind11", "_cython"))


def _is_alive(operand: LiveOperand) -> bool:
    block = _core.block_at(operand.view.base)
    return block is not None and block.id == operand.id
