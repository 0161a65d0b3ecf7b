"""lost-write: a write goes to a copy that nothing reads."""

from __future__ import annotations

import linecache
import os

from tensorsan.diagnose import allocations, words
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.sources import frame_of
from tensorsan.diagnose.wordings import wording
from tensorsan.events import LostWrite, OperandsEvent
from tensorsan.finding import Finding, Frame
from tensorsan.rules import dead_store
from tensorsan.rules.reasons import Copying, Writer, copying_of, writer_of


@wording(LostWrite)
def unread_copy(event: LostWrite, context: Context) -> Finding:
    block, writer, copying = event.block, words.writer(event.writer), copying_of(event.block)
    maker = f"`{block.made_by.removeprefix('aten::')}`"
    if copying is Copying.CONVERSION:
        note = f"{maker} had to make a copy here"
        advice = "keep the copy in a variable, and write it back afterwards with `original.copy_(...)`"
    else:
        how = "indexing with a tensor, a list or a mask" if copying is Copying.SUBSCRIPT else maker
        note = f"{how} makes a copy, not a view"
        advice = "assign to the original in one step, as in `x[i] = ...` or `x[i] += ...`"
    is_proved = not event.named or _has_no_reader(event, context.culprit)
    if not is_proved:
        advice = f"that is harmless if the copy is scratch space or its use was skipped; if not, {advice}"
    finding = context.finding(
        f"{writer} wrote to a copy that nothing {'reads' if is_proved else 'read'}, so the original is unchanged",
        severity=None if is_proved else "note",
        label="this write is lost" if is_proved else "written here",
        view=block.view,
        story=allocations.made(block) + step("freed", event.freed, "dropped here, unread"),
        notes=[note],
        help=advice,
    )
    line = context.culprit.line if context.culprit else 0
    finding.story = [told for told in finding.story if told.role == "made" or told.frame.line != line]
    is_operator = writer_of(writer) in (Writer.ATEN, Writer.OPERATOR)
    finding.operator, finding.function = (writer, None) if is_operator else (None, writer)
    return finding


def _has_no_reader(event: LostWrite, written: Frame | None) -> bool:
    # Native code, or a function that is given the copy, may have had a use for it that this run does not show.
    if not event.direct or writer_of(event.writer or "") is not Writer.ATEN:
        return False
    made = frame_of(event.block.made)
    # A notebook's variable may be read in any cell, so only a file proves anything.
    if not made or not written or made.file != written.file or not os.path.isfile(made.file):
        return False
    return dead_store.is_never_read("".join(linecache.getlines(made.file)), made.line, written.line)


@wording(OperandsEvent, "lost-write")
def kernels_own_copy(event: OperandsEvent, context: Context) -> Finding:
    """The operand is one that a replay has written to only where it was contiguous."""
    [operand] = event.operands
    tensor = f"{words.laid_out(operand.view)} tensor ({words.operand(operand)})"
    advice = "the kernel writes to its own `.contiguous()` copy: have it `copy_` that back, or pass a contiguous tensor"
    if event.note:
        advice = f"that is harmless if it only needs scratch space; if you rely on the write, {advice}"
    return context.finding(
        f"{context.subject} leaves {tensor} unchanged, but writes to a contiguous one",
        label="the write is lost in this call",
        view=operand.view,
        notes=["this was seen in a sandboxed repeat of the call"],
        help=advice,
    )
