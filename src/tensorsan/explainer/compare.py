"""Whether two expressions gave the same values and the same gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from tensorsan.explainer.observe import Outcome
from tensorsan.explainer.results import Agreement, Verdict
from tensorsan.views.tensors import is_array

_EXACT = Verdict(True, "agree exactly")


def compare(first: Outcome, other: Outcome) -> Agreement:
    return Agreement(other.observation.source, _values(first, other), _gradients(first, other))


def _values(first: Outcome, other: Outcome) -> Verdict:
    if first.values is None or other.values is None:
        return Verdict(None, "are too large to compare")
    if len(first.values) != len(other.values):
        return Verdict(False, f"differ in number: {len(first.values)} against {len(other.values)}")
    return _worst(map(_pair, first.values, other.values))


def _gradients(first: Outcome, other: Outcome) -> Verdict:
    if not first.gradients and not other.gradients:
        return Verdict(None, "are not compared: there are none")
    if first.gradients and other.gradients:
        if _shapes(first) != _shapes(other):
            return Verdict(None, "are not compared: the results differ in shape")
        if not first.gradients.keys() & other.gradients.keys():
            return Verdict(None, "are not compared: they go to different tensors")
    if lone := sorted(first.gradients.keys() ^ other.gradients.keys()):
        return Verdict(False, f"differ: only one expression has a gradient for {', '.join(lone)}")
    return _worst(_pair(gradient, other.gradients[name]) for name, gradient in first.gradients.items())


def _shapes(outcome: Outcome) -> list[object]:
    return [value.shape for value in outcome.values or () if isinstance(value, torch.Tensor) and not value.is_nested]


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    order = (False, None, True)
    return min(verdicts, key=lambda verdict: (order.index(verdict.agree), verdict is _EXACT), default=_EXACT)


def _pair(a: Any, b: Any) -> Verdict:
    try:
        if not any(isinstance(value, torch.Tensor | float) or is_array(value) for value in (a, b)):
            return _EXACT if a == b else Verdict(False, "differ")
        return _tensors(_dense(a), _dense(b))
    except (RuntimeError, TypeError, ValueError):
        return Verdict(None, "cannot be compared")


def _dense(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).cpu()


def _tensors(a: torch.Tensor, b: torch.Tensor) -> Verdict:
    if a.shape != b.shape:
        return Verdict(False, f"differ in shape: {list(a.shape)} against {list(b.shape)}")
    inexact = [tensor.dtype for tensor in (a, b) if tensor.is_floating_point() or tensor.is_complex()]
    if inexact:
        common = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
        a, b = a.to(common), b.to(common)
    unequal = (a != b) & ~(a.isnan() & b.isnan())
    if not unequal.any():
        return _EXACT
    gap = (a[unequal] - b[unequal] if inexact else a[unequal].double() - b[unequal].double()).abs().max().item()
    # Rounding errors scale with the largest values, also in elements that are themselves near zero.
    scale = a.abs().nan_to_num(0, 0, 0).max().item() if inexact else 0
    if inexact and gap <= scale * min(64 * max(torch.finfo(dtype).eps for dtype in inexact), 2**-6):
        return Verdict(True, f"agree up to rounding (largest difference {gap:.3g})")
    return Verdict(False, f"differ in {int(unequal.sum()):,} of {a.numel():,} elements, by up to {gap:.3g}")
