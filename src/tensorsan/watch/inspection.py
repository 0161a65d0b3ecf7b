"""The closer look that Python takes at the first foreign calls from each line, and now and then at a later one."""

from __future__ import annotations

import dataclasses
from typing import Any

from tensorsan.diagnose import dtypes
from tensorsan.geometry import View
from tensorsan.watch import _core, claims
from tensorsan.watch.declared import declared_type, lent_view
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import schedule

MAX_HOLDERS = 64
MAX_HELD = 16

# The memory that native objects were given, such as an inference session's bindings, by the object's id.
# An entry that has gone stale is harmless: a repeat of the call shows that it does not depend on that memory.
_held: dict[int, dict[View, Argument]] = {}


def on_foreign_call(
    route: str, origin: tuple[Any, ...], arguments: list[dict[str, Any]], incomplete: bool, others_busy: bool
) -> None:
    call = ForeignCall.of(route, origin, arguments)
    for argument in call.arguments:
        view = lent_view(argument) if argument.vague else argument.view
        declared = view and declared_type(call, argument)
        if view and declared and (claim := dtypes.check(view, argument.name, declared)):
            claims.record(dataclasses.replace(claim, view=None) if argument.on_device else claim)
            return
    call.arguments = [argument for argument in call.arguments if not argument.on_device]
    if any(argument.broken for argument in call.arguments):
        return
    if route == "extension":
        _track_held(call)
    schedule.consider(call, incomplete, others_busy)


def _track_held(call: ForeignCall) -> None:
    objects = [getattr(call.function, "__self__", None), *call.args, *call.kwargs.values()]
    given = [a for a in call.arguments if a.route in ("address", "tensor") and a.generation and not a.vague]
    for held in [_held[id(value)] for value in objects if id(value) in _held and not given]:
        if len(held) <= MAX_HELD:  # With some left out, a write to one of those would seem to be outside every view.
            call.arguments += [argument for argument in held.values() if _is_alive(argument)]
        else:
            _core.unchecked(f"the memory that was bound for {call.name}", f"there are more than {MAX_HELD} buffers")
    for holder in filter(_is_native_object, objects[:2] if given else ()):
        if len(_held) >= MAX_HOLDERS:
            del _held[next(iter(_held))]
        held = _held.setdefault(id(holder), {})
        for view in [view for view, argument in held.items() if not _is_alive(argument)]:
            del held[view]
        integers = call.integers()
        for argument in given[: MAX_HELD + 1 - len(held)]:
            held[argument.view] = dataclasses.replace(argument, object=None, word=0, held_with=integers)
        _core.know("holder", type(holder))


def _is_native_object(value: object) -> bool:
    module = type(value).__module__.partition(".")[0]
    return module not in ("builtins", "torch", "numpy", "ctypes") and not module.startswith(("pybind11", "_cython"))


def _is_alive(argument: Argument) -> bool:
    block = _core.block_at(argument.view.base)
    return block is not None and block[0] == argument.generation
