"""Phrases that the wordings share."""

from __future__ import annotations

from collections.abc import Sequence

from tensorsan.events import Operand
from tensorsan.geometry import View
from tensorsan.grammar import article, counted
from tensorsan.rules.reasons import Writer, writer_of

SETTLE = "`tensorsan.check` on the function that takes the tensor settles it"


def index(position: Sequence[int]) -> str:
    return f"[{', '.join(map(str, position))}]"


def layout(view: View) -> str:
    """What is unusual about it, as an adjective."""
    if view.is_contiguous:
        return "sliced"
    if any(stride == 0 and size > 1 for size, stride in zip(view.sizes, view.strides, strict=True)):
        return "expanded"
    if not view.is_dense:
        return "strided"
    return "channels-last" if len(view.sizes) >= 4 and view.steps[1] == 1 < view.sizes[1] else "transposed"


def laid_out(view: View) -> str:
    """Such as "a transposed float32[3, 4]"."""
    return f"{article(layout(view))} {view}"


def outside(offset: int, size: int) -> str:
    """Where a byte is that lies outside `size` bytes."""
    if offset < 0:
        return f"{counted(-offset, 'byte')} before the start of"
    return "just past the end of" if offset == size else f"{counted(offset - size, 'byte')} past the end of"


def argument(position: int) -> str:
    return "self" if position < 0 else f"argument {position + 1}"


def operand(given: Operand) -> str:
    return "bound earlier" if given.is_bound else argument(given.position)


def writer(name: str | None) -> str:
    """The earlier call that an event blames. A function pointer's name is known only while it runs."""
    if name is None:
        return "something"
    return "native code" if writer_of(name) is Writer.POINTER else name
