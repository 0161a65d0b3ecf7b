"""Finds accesses just outside a storage, which reach no guard page.

The call is repeated twice, with each storage moved so that its first, and then its last, byte touches unmapped memory.
"""

from __future__ import annotations

import functools

from tensorsan.checks import bounds, symbols
from tensorsan.checks.claim import Claim
from tensorsan.events import Event
from tensorsan.watch import _core
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import memory
from tensorsan.watch.replay.sandbox import Child, tell

# Anything further out reaches a real guard page, or is not about this storage.
REACH = 1 << 16
PADDING = 64


def examine(call: ForeignCall, deadline: float) -> Claim | None:
    storages = _movable_storages(call)
    if not storages:
        return None
    keep = [argument.view.storage for argument in call.arguments]
    for at_start in (True, False) if call.may_allocate or any(map(_has_room_after, storages)) else (True,):
        outcome = Child(functools.partial(_repeat, call, storages, at_start), keep).outcome(deadline)
        if outcome.fault and (claim := _of_own_tensor(outcome.fault)):
            return claim
        placed = outcome.told or []
        for (storage, arguments), start in zip(storages.items(), placed, strict=False):
            offset = outcome.fault["address"] - start if outcome.fault else 0
            if outcome.fault is None or 0 <= offset < len(storage) or not -REACH <= offset < len(storage) + REACH:
                continue
            if (block := _core.block_at(storage.start)) and storage.start + offset >= block[1]:
                return None  # The real call is about to reach a guard page, and will have more to tell.
            # In the arena, the real call shows its own writes, and an unaligned copy might mislead it into one.
            if not outcome.fault.get("write") or outcome.fault.get("foreseen") or not arguments[0].generation:
                return bounds.near_miss(arguments[0].view, arguments[0].name, offset, outcome.fault)
    return None


def _of_own_tensor(fault: Event) -> Claim | None:
    """A small over-read of a tensor that the call made. The real call shows the rest better."""
    block = fault.get("block", {})
    if not block.get("live") or _core.block_at(block["data"]) or (fault.get("write") and not fault.get("foreseen")):
        return None
    offset, code = fault["address"] - block["data"], symbols.culprit(fault["native"])
    # torch's own kernels may count on the padding that they usually have.
    if not -PADDING <= offset < block["size"] + -block["size"] % PADDING or "/torch/lib/" in (
        (code and code.library) or ""
    ):
        return None
    return bounds.near_miss_of_own(block["size"], offset, fault)


def _has_room_after(storage: range) -> bool:
    block = _core.block_at(storage.start)
    return block is None or block[1] > storage.stop


def _movable_storages(call: ForeignCall) -> dict[range, list[Argument]]:
    """A storage can move only if every pointer into it can be changed."""
    storages: dict[range, list[Argument]] = {}
    for argument in call.arguments:
        storages.setdefault(argument.view.storage, []).append(argument)

    def is_movable(storage: range, arguments: list[Argument]) -> bool:
        overlapped = any(
            other != storage and other.start < storage.stop and storage.start < other.stop for other in storages
        )
        # An array that is not in the arena may be a view of something larger that we do not know.
        is_known = all(argument.generation or argument.route != "array" for argument in arguments)
        return not overlapped and is_known and all(a.word or type(a.object) is int for a in arguments)

    return {storage: arguments for storage, arguments in storages.items() if is_movable(storage, arguments)}


def _repeat(call: ForeignCall, storages: dict[range, list[Argument]], at_start: bool) -> None:
    call.unbox()
    numbers, words, placed = {}, {}, []
    for storage, arguments in storages.items():
        placed.append(_core.sandbox_place(storage.start, storage.stop, at_start))
        shift = placed[-1] - storage.start
        for argument in arguments:
            if argument.word:
                words[argument.word] = int.from_bytes(_core.memory(argument.word, 8), "little") + shift
            else:
                numbers[id(argument.object)] = argument.address + shift
    for word, value in words.items():
        # A table of pointers may itself have moved.
        moved = [
            start + word - storage.start for storage, start in zip(storages, placed, strict=True) if word in storage
        ]
        memory.write_word(moved[0] if moved else word, value)
    tell(placed)
    _core.sandbox_allocate(at_start, not at_start, 0)
    call.function(*memory.substitute(call.args, numbers), **memory.substitute(call.kwargs, numbers))
