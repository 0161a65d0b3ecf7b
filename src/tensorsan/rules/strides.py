"""What a call may take a view for, and whether its other arguments could tell it the layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensorsan.geometry import View, dense_strides


def is_permuted(view: View) -> bool:
    return view.is_dense and not view.is_contiguous


def is_square(view: View) -> bool:
    """Whether it has the same sizes in memory order, so that sizes cannot tell its layout from a contiguous one."""
    moving = [(stride, size) for stride, size in zip(view.strides, view.sizes, strict=True) if size > 1]
    return [size for _, size in moving] == [size for _, size in sorted(moving, reverse=True)]


def misreadings(view: View) -> list[View]:
    """What a view with gaps or overlaps is taken for by a kernel that ignores all its strides, or only the last."""
    if view.is_dense:
        return []
    layouts = dict.fromkeys([dense_strides(view.sizes, view.itemsize), (*view.strides[:-1], view.itemsize)])
    return [dataclasses.replace(view, strides=strides) for strides in layouts if strides != view.strides]


def lists_strides(view: View, integers: Sequence[int]) -> bool:
    """Whether all the strides stand side by side among the call's other arguments."""
    rows = [tuple(integers[start : start + len(view.sizes)]) for start in range(len(integers))]
    return view.steps in rows or view.strides in rows


def may_be_told(view: View, integers: Sequence[int]) -> bool:
    """Whether the call's numbers could describe the layout. They would then be wrong for a contiguous copy."""
    if view.is_contiguous:
        return view.data != view.base and not {view.info.offset, view.data - view.base}.isdisjoint(integers)
    steps = {step for step, size in zip(view.steps, view.sizes, strict=True) if size > 1 and step != 1}
    return steps <= set(integers) or {step * view.itemsize for step in steps} <= set(integers)


def without_last_stride(view: View, integers: Sequence[int]) -> View | None:
    """What a permuted view is taken for by a kernel that is told all its strides but the last, and assumes 1 for that.

    None if a kernel that is written for this layout could stop at the same element, after some whole lines or a count.
    """
    if not set(view.steps[:-1]) <= set(integers) or view.steps[-1] == 1:
        return None
    taken = dataclasses.replace(view, strides=(*view.strides[:-1], view.itemsize))
    reach = len(taken.span) // view.itemsize
    is_natural = reach in integers or any(reach % step == 0 for step in view.steps if step > 1)
    return None if is_natural else taken
