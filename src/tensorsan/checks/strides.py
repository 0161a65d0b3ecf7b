"""strides-ignored: native code treats a view as dense, or ignores its storage offset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensorsan.checks import words
from tensorsan.checks.claim import CALL, Claim
from tensorsan.events import View
from tensorsan.grammar import article

# True, BLAS's letter, and CBLAS's CblasColMajor and CblasTrans.
TRANSPOSE_FLAGS = {1, ord("T"), ord("t"), 102, 112}


def lists_strides(view: View, integers: Sequence[int]) -> bool:
    """Whether all the strides stand side by side among the call's other arguments."""
    rows = [tuple(integers[start : start + len(view.sizes)]) for start in range(len(integers))]
    return view.steps in rows or view.strides in rows


def is_told_layout(view: View, integers: Sequence[int], views: Sequence[View]) -> bool:
    """Whether the call's other arguments describe the view's layout, so that they would be wrong for a dense copy."""
    matrices = [other for other in views if len(other.sizes) > 1]
    if len(matrices) >= 3 and len(integers) == 3 and set(integers) <= set(view.sizes):  # The three sizes of a product.
        return not any(matrix.is_contiguous for matrix in matrices)  # Where all are transposed, that is meant.
    # A stride often equals a size, so it has to be there besides the sizes, or the count that stands for them.
    has_sizes = set(view.sizes) - {1} <= set(integers)
    beyond_sizes = Counter(integers) - Counter(view.sizes) - Counter([] if has_sizes else [view.numel])
    if view.is_contiguous:
        return view.data != view.base and view.info.offset in beyond_sizes
    moving = [d for d, size in enumerate(view.sizes) if size > 1]
    is_square = view.is_dense and len(moving) == 2 and view.sizes[moving[0]] == view.sizes[moving[1]]
    if is_square and TRANSPOSE_FLAGS & set(beyond_sizes):
        return True
    for strides, unit in ((view.steps, 1), (view.strides, view.itemsize)):
        wanted = [strides[d] for d in moving if strides[d] != unit]
        if all(stride in beyond_sizes for stride in wanted):
            return True
        if _follow_each_other([strides[d] for d in moving], integers) and not _follow_each_other(view.sizes, integers):
            return True
    # Sizes in memory order, as in (N, H, W, C), mean that the caller knows how the data lies.
    logical = [view.sizes[d] for d in moving]
    in_memory = [view.sizes[d] for d in sorted(moving, key=lambda d: -view.strides[d])]
    return view.is_dense and _follow_each_other(in_memory, integers) and not _follow_each_other(logical, integers)


def _follow_each_other(wanted: Sequence[int], integers: Sequence[int]) -> bool:
    rest = iter(integers)
    return all(number in rest for number in wanted)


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


def lost_write(view: View, name: str) -> Claim:
    tensor = f"{article(words.layout(view))} {view} tensor ({name})"
    return Claim(
        "lost-write",
        f"{CALL} leaves {tensor} unchanged, but writes to a contiguous one",
        "the write is lost in this call",
        "the kernel writes to its own `.contiguous()` copy: have it `copy_` that back, or pass a contiguous tensor",
        view,
        ["this was seen in a sandboxed repeat of the call"],
    )
