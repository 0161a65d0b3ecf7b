"""Finds out in which order a kernel takes the elements behind a bare address, where its numbers leave that open.

Most kernels keep the slices along some dimension apart: one row of a product depends on one row of its first factor.
That holds for the slices of the layout that the kernel has in mind, and not for those of another.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from tensorsan.events import View
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import memory, results
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Child

MAX_DIMENSIONS = 4


def follows_strides(call: ForeignCall, argument: Argument) -> bool | None:
    """For a permuted tensor. None where the evidence is even, as for a square. Only in the sandbox."""
    view = argument.view
    dimensions = [d for d, size in enumerate(view.sizes) if size > 1]
    is_square = len(dimensions) == 2 and len({view.sizes[d] for d in dimensions}) == 1
    if is_square or len(dimensions) > MAX_DIMENSIONS or min(view.strides) < 0:
        return None
    if not hasattr(sys.modules["torch"], view.dtype) or (baseline := _attempt(call, None)) is None:
        return None
    apart: list[int] = []
    for layout in (view, memory.as_dense(view)):
        verdicts = [_keeps_apart(call, layout, d, baseline) for d in dimensions]
        if None in verdicts:
            return None
        apart.append(verdicts.count(True))
    real, dense = apart
    return None if real == dense else real > dense


def _keeps_apart(call: ForeignCall, layout: View, dimension: int, baseline: list[Any]) -> bool | None:
    """Whether no element of the outcome depends both on one slice and on the others."""
    one, others = (_attempt(call, (layout, dimension, inverts)) for inverts in (False, True))
    if one is None or others is None:
        return None
    for before, first, second in zip(baseline, one, others, strict=False):
        if before in (first, second):
            continue
        if not isinstance(before, Values) or not before.shape == first.shape == second.shape:
            return False
        if (_changed(before, first) & _changed(before, second)).any():
            return False
    return True


def _changed(before: Values, after: Values) -> Any:
    torch = sys.modules["torch"]
    a, b = (torch.frombuffer(bytearray(values.data), dtype=torch.uint8) for values in (before, after))
    return (a != b).view(*before.shape, -1).any(-1)


def _attempt(call: ForeignCall, change: tuple[View, int, bool] | None) -> list[Any] | None:
    outcome: list[Any] | None = Child(functools.partial(_repeat, call, change)).outcome().value
    return outcome


def _repeat(call: ForeignCall, change: tuple[View, int, bool] | None) -> list[Any]:
    if change:
        _disturb(*change)
    result = call.function(*call.args, **call.kwargs)
    return results.with_arguments(result, call)


def _disturb(layout: View, dimension: int, inverts: bool) -> None:
    """Changes the second slice along a dimension, or all the others."""
    torch = sys.modules["torch"]
    elements = memory.raw(layout.span).view(getattr(torch, layout.dtype)).as_strided(layout.sizes, layout.steps)
    slices = elements.movedim(dimension, 0)
    chosen = (torch.arange(len(slices)) == 1) != inverts
    old = slices[chosen]
    if old.is_floating_point() or old.is_complex():  # Above all the others, to show in a maximum.
        noise = torch.rand(old.shape, generator=torch.Generator().manual_seed(0)) + 1
        slices[chosen] = (noise * (elements.abs().nan_to_num(0, 0).max() + 1)).to(old.dtype)
    else:  # Still a plausible index, flag or count.
        slices[chosen] = old ^ torch.ones_like(old)
