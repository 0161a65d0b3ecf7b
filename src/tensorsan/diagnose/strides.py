"""strides-ignored: native code treats a view as dense, or ignores its storage offset."""

from __future__ import annotations

from dataclasses import replace

from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.touched import with_touched
from tensorsan.diagnose.wordings import wording
from tensorsan.events import LayoutDependence
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.grammar import article
from tensorsan.rules.strides import misreadings


@wording(LayoutDependence)
def layout_dependence(event: LayoutDependence, context: Context) -> Finding:
    view, name = event.operand.view, words.operand(event.operand)
    tensor = f"{words.laid_out(view)} tensor ({name})"
    if event.note:
        if event.reads_gaps:
            deed, meant = f"reads memory beside the elements of {tensor}", "a halo or padding"
        else:
            deed, meant = f"takes {tensor} in the order in which it lies in memory", "code written for this layout"
        advice = f"that is right for {meant}; if the call should work for any layout, {words.SETTLE}"
    elif event.taken:
        deed = f"assumes that the last stride of {tensor} is 1, and it is {view.steps[-1]}"
        advice = "pass `.contiguous()`, or give the kernel the last stride too"
    elif view.is_contiguous:
        deed = f"ignores the storage offset of {article(view)} view ({name})"
        advice = "pass `.clone()`, or have the kernel start at `data_ptr()` and not at the storage's"
    else:
        deed = f"treats {tensor} as if it were contiguous"
        advice = "pass `.contiguous()`, or have the kernel use the strides"
        if event.is_bare:
            advice = "an address has no strides: keep `x = x.contiguous()` in a variable and pass that tensor's address"
    change = (
        "changing only the bytes between its elements" if event.reads_gaps else "the same values laid out contiguously"
    )
    note = f"in a sandboxed repeat of the call, {change} gave another result"
    finding = context.finding(f"{context.subject} {deed}", view=view, notes=[note], help=advice, draws=True)
    return with_touched(finding, view, event.taken or _taken_for(event))


def _taken_for(event: LayoutDependence) -> View | None:
    """The view that the call has used in the operand's place, where the replays leave only one."""
    view = event.operand.view
    if view.is_contiguous:
        return replace(view, data=view.base)
    if view.is_dense:
        return view.as_contiguous()
    candidates = misreadings(view)
    return candidates[0] if len(candidates) == 1 and not event.note else None
