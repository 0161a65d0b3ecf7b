"""Judges a write that is inside an operand's storage but outside its view."""

from __future__ import annotations

from tensorsan.events import Operand, OutsideView
from tensorsan.geometry import View
from tensorsan.rules import strides

FAR = 1 << 62
LONGEST_ROW = 1 << 16


def distance(view: View, address: int, read_only: bool) -> int:
    """How unlikely it is that a write to `address` was meant for this view."""
    if address not in view.storage:
        return 2 * FAR
    return max(2 * (view.span.start - address), address - view.span.stop, 0) + (FAR if read_only else 0)


def has_element_at(view: View, address: int) -> bool:
    index = view.index_of(address)
    is_in_range = all(0 <= i < size for i, size in zip(index, view.sizes, strict=True))
    return is_in_range and address == view.address_of(index)


def fills_misreading(view: View, damage: range) -> bool:
    """Whether the writes end just where the view would end without its strides. A halo or padding goes on further."""
    for taken in strides.misreadings(view):
        ends = range(taken.span.stop, taken.data, -view.itemsize)[:LONGEST_ROW]
        last = next((end for end in ends if not has_element_at(view, end - view.itemsize)), 0)
        if view.data <= damage.start and last - view.itemsize < damage.stop <= last:
            return True
    return False


def is_halo(view: View, damage: range) -> bool:
    return damage.start < view.span.start and damage.stop > view.span.stop


def judge(operand: Operand, damage: range, is_attributed: bool) -> OutsideView | None:
    """`is_attributed`: the call has reached these bytes through this operand."""
    view = operand.view
    if view.numel == 1 and not operand.has_extent:  # C's `&x[k]`, which says nothing of how much follows.
        return None
    is_proved = is_attributed and operand.has_extent and not is_halo(view, damage)
    is_likely = is_proved or (is_attributed and fills_misreading(view, damage))
    return OutsideView(
        address=damage.start,
        bytes=len(damage),
        operand=operand,
        attributed=is_attributed,
        unproved=not is_proved,
        note=not is_likely,
    )
