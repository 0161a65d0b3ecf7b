"""Decides what kind of mistake a hardware fault was, and which memory the access was meant for."""

from __future__ import annotations

import os
from enum import Enum, auto

from tensorsan.events import Allocation, Fault, Form, NativePlace, Suspect
from tensorsan.geometry import View

PAGE = 4096
NULL_PAGE = 1 << 16
# As far as a 32-bit index into doubles can reach.
FARTHEST = 1 << 34


class Mistake(Enum):
    BAD_METADATA = auto()  # The access followed a view that does not fit its storage.
    UNMAPPED = auto()  # It followed the address of a view whose mapping has gone.
    FREED = auto()
    OVERRUN = auto()
    WILD = auto()


def judge(fault: Fault) -> tuple[Mistake, View | Allocation | None]:
    """The mistake, with the view for the first two and the block for the next two."""
    block, address = fault.block, fault.address
    if fault.bus or fault.no_address:
        return Mistake.WILD, None
    for view in [*(operand.view for operand in fault.operands), None if block else fault.misfit]:
        if view and not view.fits and address in view.span:
            return Mistake.BAD_METADATA, view
    for operand in fault.operands:
        if operand.form is Form.ADDRESS and not block and not fault.protected and address in operand.view.storage:
            return Mistake.UNMAPPED, operand.view
    if block and not block.live and _distance(block, address) < PAGE:
        return Mistake.FREED, block
    if intended := _intended_block(fault, block if block and block.live else None):
        return Mistake.OVERRUN, intended
    return (Mistake.FREED, block) if block and block.freed else (Mistake.WILD, None)


def _distance(block: Allocation, address: int) -> int:
    return max(block.data - address, address - block.data - block.size + 1, 0)


def _intended_block(fault: Fault, neighbour: Allocation | None) -> Allocation | None:
    """A long jump lands nearer to some other block than to the one it started from, so the call's own come first."""
    address = fault.address
    if neighbour and _distance(neighbour, address) <= PAGE:
        return neighbour
    suspects = [suspect for suspect in fault.suspects if _distance(suspect.block, address) < FARTHEST]

    def rank(suspect: Suspect) -> tuple[bool, bool, int]:
        is_read_only = fault.write and not suspect.may_write
        weight = 1 if address > suspect.block.data else 4  # Indices are more often too large than negative.
        return is_read_only, not suspect.in_register, _distance(suspect.block, address) * weight

    near = [suspect for suspect in suspects if neighbour and suspect.block.data == neighbour.data]
    return min(near or suspects, key=rank).block if suspects else neighbour


def responsible_place(stack: list[NativePlace]) -> NativePlace | None:
    """The place of an access, or whoever asked `memcpy` or `memset` to make it."""
    outside_libc = (place for place in stack if not os.path.basename(place.library or "").startswith("libc.so"))
    return next(outside_libc, stack[0] if stack else None)
