"""strides-ignored: native code treats a view as dense, or ignores its storage offset."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensorsan.diagnose import words
from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.geometry import View, dense_strides
from tensorsan.grammar import article


def is_permuted(view: View) -> bool:
    return view.is_dense and not view.is_contiguous


def is_square(view: View) -> bool:
    """Whether it has the same sizes in memory order, so that sizes cannot tell its layout from a contiguous one."""
    moving = [(stride, size) for stride, size in zip(view.strides, view.sizes, strict=True) if size > 1]
    return [size for _, size in moving] == [size for _, size in sorted(moving, reverse=True)]


def misreadings(view: View) -> list[View]:
    """What a view with gaps or repeats is taken for by a kernel that ignores all its strides, or only the last."""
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


def claim(view: View, name: str, is_bare: bool, reads_gaps: bool) -> Claim:
    if view.is_contiguous:
        message = f"{CALL} ignores the storage offset of {article(view)} view ({name})"
        advice = "pass `.clone()`, or have the kernel start at `data_ptr()` and not at the storage's"
    else:
        message = f"{CALL} treats {article(words.layout(view))} {view} tensor ({name}) as if it were contiguous"
        advice = "pass `.contiguous()`, or have the kernel use the strides"
        if is_bare:
            advice = "an address has no strides: keep `x = x.contiguous()` in a variable and pass that tensor's address"
    evidence = "changing only the bytes between its elements" if reads_gaps else "the same values laid out contiguously"
    note = f"in a sandboxed repeat of the call, {evidence} gave another result"
    return Claim("strides-ignored", message, "in this call", advice, view, [note], draws=True)


def suspicion(view: View, name: str, reads_gaps: bool) -> Claim:
    tensor = f"{article(words.layout(view))} {view} tensor ({name})"
    if reads_gaps:
        message, meant = f"{CALL} reads memory beside the elements of {tensor}", "a halo or padding"
    else:
        message, meant = (
            f"{CALL} takes {tensor} in the order in which it lies in memory",
            "code written for this layout",
        )
    advice = (
        f"that is right for {meant}; if the call should work for any layout, "
        "`tensorsan.check` on the function that takes the tensor settles it"
    )
    found = claim(view, name, False, reads_gaps)
    return dataclasses.replace(found, message=message, help=advice, is_note=True)


def lost_write(view: View, name: str, may_be_scratch: bool) -> Claim:
    tensor = f"{article(words.layout(view))} {view} tensor ({name})"
    advice = "the kernel writes to its own `.contiguous()` copy: have it `copy_` that back, or pass a contiguous tensor"
    if may_be_scratch:
        advice = f"that is harmless if it only needs scratch space; if you rely on the write, {advice}"
    return Claim(
        "lost-write",
        f"{CALL} leaves {tensor} unchanged, but writes to a contiguous one",
        "the write is lost in this call",
        advice,
        view,
        ["this was seen in a sandboxed repeat of the call"],
        is_note=may_be_scratch,
    )
