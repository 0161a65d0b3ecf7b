"""Finds out in which order a kernel takes the elements of a permuted tensor.

Most kernels keep the slices along some dimension apart: one row of a product depends on one row of its first factor.
That holds for the slices of the layout that the kernel has in mind, and not for those of another.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from tensorsan.geometry import View
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand
from tensorsan.watch.replay import memory, results
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Sandbox

MAX_DIMENSIONS = 4


def follows_strides(call: ForeignCall, operand: LiveOperand) -> bool | None:
    """None where the evidence is even, as for the rows of a square or a copy in memory order. Only in the sandbox."""
    view = operand.view
    dimensions = [d for d, size in enumerate(view.sizes) if size > 1]
    if len(dimensions) > MAX_DIMENSIONS or min(view.strides) < 0:
        return None
    if not hasattr(torch, view.dtype) or (baseline := _outcome(call, None)) is None:
        return None
    real = _Slices(call, operand, view, dimensions, baseline)
    if real.has_failed:
        return None
    # Results of the operand's shape also show where each slice went.
    is_scrambled = False
    for index, before in enumerate(baseline):
        if index == _place_of(call, operand, baseline) or not isinstance(before, Values) or before.shape != view.sizes:
            continue
        stays = [_stays_in_slice(before, after[index], d) for d, after in real.apart.items() if after[index] != before]
        if before.is_contiguous and stays.count(True) == len(dimensions):  # It converts between the two layouts.
            return True
        is_scrambled |= bool(stays) and not any(stays)
    dense = _Slices(call, operand, view.as_contiguous(), dimensions, baseline)
    if dense.has_failed:
        return None
    if len(dense.apart) > len(real.apart) + real.unread:
        return False
    return True if len(real.apart) > len(dense.apart) + dense.unread and not is_scrambled else None


class _Slices:
    """Changes the second slice along each dimension of a layout, and then all the others."""

    def __init__(
        self, call: ForeignCall, operand: LiveOperand, layout: View, dimensions: list[int], baseline: list[Any]
    ) -> None:
        self.apart: dict[int, list[Any]] = {}  # The dimensions that the call keeps apart, with the first outcome.
        self.unread = 0  # A slice that the call never reads may or may not be apart.
        self.has_failed = False
        own = _place_of(call, operand, baseline)
        is_written = baseline[own] != Values.of(operand.view)
        for dimension in dimensions:
            one, others = (_outcome(call, (layout, dimension, inverts)) for inverts in (False, True))
            if one is None or others is None or not len(baseline) == len(one) == len(others):
                self.has_failed = True
                return
            usual, *changed = (outcome[:own] + outcome[own + 1 :] for outcome in (baseline, one, others))
            if not is_written and usual in changed:
                self.unread += 1
            elif all(map(_are_independent, baseline, one, others)):
                self.apart[dimension] = one


def _place_of(call: ForeignCall, operand: LiveOperand, outcome: list[Any]) -> int:
    return len(outcome) - len(call.operands) + call.operands.index(operand)


def _are_independent(before: Any, first: Any, second: Any) -> bool:
    """Whether no element of a result is changed in both outcomes."""
    if before in (first, second):
        return True
    if not isinstance(before, Values) or not before.shape == first.shape == second.shape:
        return False
    return not (before.differing(first) & before.differing(second)).any()


def _stays_in_slice(before: Values, after: Values, dimension: int) -> bool:
    if after.shape != before.shape:
        return False
    changed = before.differing(after)
    return bool(changed.select(dimension, 1).sum() == changed.sum())


def _outcome(call: ForeignCall, change: tuple[View, int, bool] | None) -> list[Any] | None:
    outcome: list[Any] | None = Sandbox(functools.partial(_replay, call, change)).outcome().value
    return outcome


def _replay(call: ForeignCall, change: tuple[View, int, bool] | None) -> list[Any]:
    if change:
        _disturb(*change)
    return results.with_operands(call.function(*call.args, **call.kwargs), call)


def _disturb(layout: View, dimension: int, inverts: bool) -> None:
    """Changes the second slice along a dimension, or all the others."""
    elements = memory.raw(layout.span).view(getattr(torch, layout.dtype)).as_strided(layout.sizes, layout.steps)
    slices = elements.movedim(dimension, 0)
    chosen = (torch.arange(len(slices)) == 1) != inverts
    old = slices[chosen]
    if old.is_floating_point() or old.is_complex():  # Above all the others, to show in a maximum.
        noise = torch.rand(old.shape, generator=torch.Generator().manual_seed(0)) + 1
        slices[chosen] = (noise * (elements.abs().nan_to_num(0, 0).max() + 1)).to(old.dtype)
    else:  # Still a plausible index, flag or count.
        slices[chosen] = old ^ torch.ones_like(old)
