"""Reads and rearranges a call's memory. Only for use inside the sandbox."""

from __future__ import annotations

from typing import Any

import torch

from tensorsan.geometry import View
from tensorsan.watch import _core


def raw(span: range) -> Any:
    """A uint8 tensor over these addresses."""
    return torch.frombuffer(_core.memory(span.start, len(span)), dtype=torch.uint8)


def tensor_of(data: bytes, dtype: Any = None) -> Any:
    return torch.frombuffer(bytearray(data), dtype=dtype or torch.uint8)


def element_bytes(view: View, image: Any = None, origin: int = 0) -> Any:
    """The view with a last dimension for each element's bytes: of live memory, or of an image that starts at `origin`.

    torch has no negative strides, so such a dimension comes out reversed, and does so every time.
    """
    span = view.span
    source, offset = (raw(span), 0) if image is None else (image, span.start - origin)
    return source.as_strided((*view.sizes, view.itemsize), (*map(abs, view.strides), 1), offset)


def contents(view: View) -> bytes:
    """The elements in logical order."""
    flipped = [d for d, stride in enumerate(view.strides) if stride < 0]
    data = bytearray(view.numel * view.itemsize)
    if data:
        elements = element_bytes(view).flip(flipped) if flipped else element_bytes(view)
        torch.frombuffer(data, dtype=torch.uint8).view(elements.shape).copy_(elements)
    return bytes(data)


def read_word(word: int) -> int:
    return int.from_bytes(_core.memory(word, 8), "little")


def write_word(word: int, value: int) -> None:
    _core.memory(word, 8)[:] = value.to_bytes(8, "little")
