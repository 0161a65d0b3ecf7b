"""The layouts that a tensor is tried in. Each is written once, as the code that a finding gives to paste."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Layout(NamedTuple):
    name: str
    applies: Callable[[Any], bool]
    template: str
    keeps_values: bool = True
    advice: str = "call `.contiguous()` on it first, or use its strides; `empty_like` keeps an input's strides too"

    def code(self, name: str, tensor: Any) -> str:
        """An expression that turns the tensor called `name` into one with this layout."""
        shape = tuple(tensor.shape)
        # A faulty function reads what lies around the view, so that must be a valid number, index or flag.
        padding = 77 if tensor.is_floating_point() or tensor.is_complex() else 1
        fields = {"x": name, "shape": shape, "padding": padding, "last": shape[-1] if shape else 1}
        fields["doubled"] = (*shape[:-1], 2 * shape[-1]) if shape else ()
        fields["padded"] = (*shape[:-1], shape[-1] + 3) if shape else ()
        fields["channels"] = "channels_last" if len(shape) == 4 else "channels_last_3d"
        return self.template.format(**fields, longer=tensor.numel() + 16)

    def apply(self, tensor: Any) -> Any:
        return eval(compile(self.code("x", tensor), "<layout>", "eval"), {"torch": torch, "x": tensor})


def _is_wide(tensor: Any) -> bool:
    return sum(size > 1 for size in tensor.shape) >= 2


LAYOUTS = (
    Layout("transposed", lambda t: t.dim() >= 2 and _is_wide(t), "{x}.transpose(0, -1).contiguous().transpose(0, -1)"),
    Layout("transposed", lambda t: t.dim() >= 3 and min(t.shape[-2:]) > 1, "{x}.mT.contiguous().mT"),
    Layout("sliced", lambda t: t.numel() > 1, "{x}.new_full({doubled}, {padding})[..., ::2].copy_({x})"),
    Layout("sliced", _is_wide, "{x}.new_full({padded}, {padding})[..., :{last}].copy_({x})"),
    Layout(
        "offset",
        lambda t: t.numel() > 0,
        "{x}.new_full(({longer},), {padding})[16:].view({shape}).copy_({x})",
        advice="it starts inside its storage: use the tensor's own `data_ptr()`, or add its `storage_offset()`",
    ),
    Layout(
        "channels-last", lambda t: t.dim() in (4, 5) and _is_wide(t), "{x}.contiguous(memory_format=torch.{channels})"
    ),
    Layout("expanded", lambda t: t.dim() >= 1 and len(t) > 1, "{x}[:1].clone().expand({shape})", keeps_values=False),
)
# The first is the gradient that `sum().backward()` gives.
GRADIENT_LAYOUTS = (Layout("expanded", lambda t: t.numel() > 1, "{x}.new_ones(()).expand({shape})", False), *LAYOUTS)
DENSE = Layout("contiguous", torch.is_tensor, "{x}.clone(memory_format=torch.contiguous_format)")


def like(tensor: Any) -> Layout:
    """Dense, with the dimensions in the order that they have in this tensor's memory."""
    if tensor.is_contiguous():
        return DENSE
    order = sorted(range(tensor.dim()), key=lambda dimension: -tensor.stride(dimension))
    back = [order.index(dimension) for dimension in range(tensor.dim())]
    return Layout("permuted", torch.is_tensor, f"{{x}}.permute({order}).contiguous().permute({back})")
