"""The replays of the experiment on strides: on the call's own operands, or on changed ones. Each needs a sandbox."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensorsan.events import Form
from tensorsan.geometry import View
from tensorsan.rules import strides
from tensorsan.watch import _core, nested
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand, operands_in
from tensorsan.watch.replay import memory, results
from tensorsan.watch.replay.results import Values

PADDING = 4096


@dataclass
class Replay:
    returned: list[Any]
    operands: list[Values | None]  # What each holds afterwards, or None if it has not changed.
    outside: range | None  # Bytes that changed in a storage but in no view.
    drew_random: bool

    def agrees_with(self, other: Replay, before: list[Values]) -> bool:
        def after(replay: Replay) -> list[Values]:
            return [now or then for now, then in zip(replay.operands, before, strict=True)]

        return results.agree(self.returned, other.returned) and results.agree(after(self), after(other))


def run(call: ForeignCall, views: Sequence[View] | None = None, replacements: dict[int, Any] | None = None) -> Replay:
    """`views` says where each operand's elements are now, if that has changed."""
    views = views or [operand.view for operand in call.operands]
    before = [Values.of(view) for view in views]
    images = {view.storage: memory.raw(view.storage).clone() for view in views}
    random_state = torch.get_rng_state()
    args, kwargs = nested.substitute((call.args, call.kwargs), replacements or {})
    sys.settrace(None)  # A debugger must not stop here.
    sys.setprofile(None)
    result, calls_back = sys.call_tracing(_call, (call, args, kwargs))

    after = [Values.of(view) for view in views]
    changed = [now if now != then else None for now, then in zip(after, before, strict=True)]
    outputs = [found.view for found in operands_in([result, args, kwargs]) if not found.is_broken]
    damage = (_changed_outside(storage, image, [*views, *outputs]) for storage, image in images.items())
    outside = None if calls_back else next(filter(None, damage), None)  # Python code may rightly write anywhere.
    return Replay(results.flatten(result), changed, outside, not torch.equal(random_state, torch.get_rng_state()))


def _call(call: ForeignCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """The result, and whether the native code called Python."""
    events: set[str] = set()
    sys.setprofile((lambda frame, event, _: events.add(event)) if call.route.is_direct else None)
    result = call.function(*args, **kwargs)
    sys.setprofile(None)
    return result, "call" in events


def _changed_outside(storage: range, image: Any, views: Sequence[View]) -> range | None:
    differs = image != memory.raw(storage)
    for view in views:
        if view.numel and view.span.start in storage and view.span.stop <= storage.stop:
            memory.element_bytes(view.without_broadcast(), differs, storage.start).fill_(False)
    places = differs.nonzero()
    return range(storage.start + int(places[0]), storage.start + int(places[-1]) + 1) if len(places) else None


def twice(call: ForeignCall) -> Replay:
    """The second of two calls on the same data: another result than the first's means state or chance."""
    images = {storage: memory.raw(storage).clone() for storage in call.storages}
    run(call)
    for storage, image in images.items():
        memory.raw(storage).copy_(image)
    return run(call)


def with_other_values(call: ForeignCall, operand: LiveOperand, byte: int) -> Replay:
    memory.raw(operand.view.storage).fill_(byte)
    return run(call)


def with_other_bytes(call: ForeignCall, operand: LiveOperand, span: range, sign: int) -> Replay:
    """Changes whatever lies there, except the elements of the other operands."""
    others = [other.view.without_broadcast() for other in call.operands if other.view != operand.view]
    kept = [memory.element_bytes(view).clone() for view in others]
    _disturb(span, operand.view, sign)
    for view, elements in zip(others, kept, strict=True):
        memory.element_bytes(view).copy_(elements)
    return run(call)


def with_other_margins(call: ForeignCall, view: View) -> Replay:
    """Changes the element on each side of a view, so that a write of the value that was there shows too."""
    for start in (view.span.start - view.itemsize, view.span.stop):
        if start in view.storage and start + view.itemsize <= view.storage.stop:
            _disturb(range(start, start + view.itemsize), view)
    return run(call)


def can_move(call: ForeignCall, storage: range) -> bool:
    """Whether every address that the call has of this storage can be changed."""

    def is_movable(operand: LiveOperand) -> bool:
        if operand.form is Form.TENSOR:
            return operand.object is not None and hasattr(torch, operand.view.dtype)
        return bool(operand.word) or type(operand.object) is int

    inside = [operand for operand in call.operands if operand.view.data in storage]
    return all(operand.view.storage == storage and is_movable(operand) for operand in inside)


def with_moved_storage(call: ForeignCall, storage: range) -> Replay:
    """What is written through an operand moves along. What is written through anything kept earlier does not."""
    shift = _core.sandbox_place(storage.start, storage.stop, True) - storage.start
    views, replacements, words = [operand.view for operand in call.operands], {}, set()
    for index, operand in enumerate(call.operands):
        view = operand.view
        if view.storage != storage:
            continue
        views[index] = dataclasses.replace(view, data=view.data + shift, base=view.base + shift)
        if operand.form is Form.TENSOR:  # A new one, because a tensor that was kept shares its storage object.
            replacements[id(operand.object)] = _like(operand, views[index])
        elif operand.word:  # A table of pointers may itself have moved.
            words.add(operand.word + shift if operand.word in storage else operand.word)
        else:
            replacements[id(operand.object)] = operand.address + shift
    for word in words:
        memory.write_word(word, memory.read_word(word) + shift)
    return run(call, views, replacements)


def with_other_gaps(call: ForeignCall, suspects: Sequence[LiveOperand]) -> Replay:
    """Changes the bytes that are in no view, but that a kernel would read if it ignored these views' strides."""
    views = [operand.view.without_broadcast() for operand in call.operands]
    kept = [memory.element_bytes(view).clone() for view in views]
    for view in (suspect.view for suspect in suspects):
        block = _core.block_at(view.base)
        reach = max(taken.span.stop for taken in strides.misreadings(view))
        end = min(reach, block.end if block else view.storage.stop)
        _disturb(range(view.data, end - (end - view.data) % view.itemsize), view)
    for view, elements in zip(views, kept, strict=True):
        memory.element_bytes(view).copy_(elements)
    return run(call)


def _disturb(span: range, view: View, sign: int = 1) -> None:
    flat, dtype, count = memory.raw(span), getattr(torch, view.dtype, torch.uint8), len(span) // view.itemsize
    if dtype.is_floating_point and view.itemsize > 1:  # Both signs, to show in a maximum and in a minimum.
        flat.view(dtype).copy_(torch.tensor([9e3, -7e3, 5e3]).repeat(count // 3 + 1)[:count] * sign)
    elif dtype.is_complex:
        flat.view(dtype).fill_(9e3 * sign)
    else:  # Still a plausible index, flag or count.
        flat[:: view.itemsize] ^= 1


def with_dense(call: ForeignCall, suspects: Sequence[LiveOperand]) -> Replay:
    """Gives the same values in row-major order, from the start of a storage."""
    moved: dict[View, View] = {}
    replacements: dict[int, Any] = {}
    for operand in suspects:
        view = operand.view
        if not call.is_bare(operand):
            moved[view] = moved.get(view) or _dense_copy(view)
            replacements[id(operand.object)] = _like(operand, moved[view])
        elif view not in moved:  # The address is all that the callee has, so the elements trade places.
            memory.raw(view.span).copy_(memory.element_bytes(view).clone().reshape(-1))
            moved[view] = view.as_contiguous()
    return run(call, [moved.get(operand.view, operand.view) for operand in call.operands], replacements)


def _dense_copy(view: View) -> View:
    size = view.numel * view.itemsize
    if view.is_contiguous:  # The same neighbours as before, so that only the storage's start differs.
        return dataclasses.replace(view, base=view.data, storage_bytes=view.storage.stop - view.data)
    padded = memory.contents(view) + bytes(PADDING)
    source = memory.tensor_of(padded)
    start = _core.sandbox_place(source.data_ptr(), source.data_ptr() + len(padded), True)
    return dataclasses.replace(view.as_contiguous(), data=start, base=start, storage_bytes=size + PADDING)


def _like(operand: LiveOperand, view: View) -> Any:
    buffer = _core.memory(view.base, view.storage_bytes)
    if operand.form is Form.ARRAY:
        return sys.modules["numpy"].ndarray(view.sizes, operand.object.dtype, buffer)
    elements = view.storage_bytes // view.itemsize
    flat = torch.frombuffer(buffer, dtype=getattr(torch, view.dtype), count=elements)
    tensor = flat.as_strided(view.sizes, view.steps, view.info.offset)
    if operand.form is Form.DLPACK:
        return torch.utils.dlpack.to_dlpack(tensor)
    original = operand.object
    tensor = torch._neg_view(tensor) if original.is_neg() else tensor
    return (tensor.conj() if original.is_conj() else tensor).detach().requires_grad_(original.requires_grad)
