"""index-out-of-range, for an index tensor that torch checks itself: on the host, on a GPU or in compiled code."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.address_causes import CAST_NAN, CAST_NAN_HELP
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import CudaIndex, GraphIndex, RefusedIndex, StrayIndex
from tensorsan.finding import Access, Finding
from tensorsan.grammar import article, counted

NO_LABEL = (-1, -100, 255)  # What data sets use for that.


@wording(RefusedIndex)
def on_host(event: RefusedIndex, context: Context) -> Finding:
    return _finding(event, context, context.subject, label="torch raised its error here")


@wording(CudaIndex)
def on_gpu(event: CudaIndex, context: Context) -> Finding:
    return _ahead(event, context, "on a GPU this ends in a device-side assert, which shows at some later line")


@wording(GraphIndex)
def in_graph(event: GraphIndex, context: Context) -> Finding:
    return _ahead(event, context, "compiled code raises an error that names no line, aborts, or counts from the end")


def _ahead(event: StrayIndex, context: Context, outcome: str) -> Finding:
    """For an index that was checked before torch's own kernel got it."""
    finding = _finding(event, context, event.operator, label="in this call")
    finding.operator = event.operator
    finding.notes.insert(0, outcome)
    return finding


def _finding(event: StrayIndex, context: Context, subject: str, label: str) -> Finding:
    indices = event.indices
    position = indices.unravel(event.position)
    element = f"{event.name or 'index'}{words.index(position) if position else ''}"
    has_target = not _is_label(event) and not _is_one_hot(event)
    story = step("indexed", event.indexed_made, "the tensor that they index was made here") if has_target else []
    more = f"{event.others:,} more of its elements {'is' if event.others == 1 else 'are'} out of range"
    return context.finding(
        f"{subject} was given {element} = {event.value}, but {_limit(event)}",
        label=label,
        view=indices,
        access=Access(element, indices.address_of(position) - indices.base, indices.itemsize),
        story=story + step("made", event.made, "the indices were made here"),
        notes=[more] * bool(event.others),
        help=_advice(event),
    )


def _is_label(event: StrayIndex) -> bool:
    return event.name == "target"


def _is_one_hot(event: StrayIndex) -> bool:
    return event.operator.endswith("one_hot")


def _is_lookup(event: StrayIndex) -> bool:
    return "embedding" in event.operator


def _limit(event: StrayIndex) -> str:
    tensor, extent = f"{article(event.indexed)} tensor", event.high + 1
    if _is_label(event):
        return f"the scores, {tensor}, have {extent:,} {'class' if extent == 1 else 'classes'}"
    if _is_one_hot(event):
        return f"num_classes is {extent:,}" if event.value >= 0 else "a class cannot be negative"
    if _is_lookup(event):
        return f"the table, {tensor}, has {counted(extent, 'row')}"
    return f"{tensor if event.dim < 0 else f'dimension {event.dim} of {tensor}'} has {counted(extent, 'element')}"


def _advice(event: StrayIndex) -> str:
    value, extent = event.value, event.high + 1
    if value in CAST_NAN:
        return CAST_NAN_HELP
    if event.counts_from_one:
        return f"they run from 1 to {extent:,}: if they count from 1, subtract 1 where they are made"
    if value in NO_LABEL and event.ignored is not None:
        return f"if {value} means 'no label', pass `ignore_index={value}`; it is {event.ignored} now"
    if value < 0 and not event.low:
        marks = f"if {value} marks padding" if value in NO_LABEL else "if negative ones mark padding"
        return f"this operator does not count from the end: {marks}, clamp the indices to 0 and mask the result"
    if value in NO_LABEL and extent < value // 2:
        return f"if {value} means 'no label', replace it with 0 for this call, and mask those places in the result"
    if _is_label(event):
        return f"labels count from 0: keep them below {extent:,}, or give the model at least {value + 1:,} outputs"
    advice = f"compute the indices so that they lie between {event.low:,} and {event.high:,}"
    return advice + f", or give the table at least {value + 1:,} rows" * _is_lookup(event)
