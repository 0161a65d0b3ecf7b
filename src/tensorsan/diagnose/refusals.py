"""torch's own errors for an index out of range, and for a saved tensor that was changed in place."""

from __future__ import annotations

import re

from tensorsan.diagnose import words
from tensorsan.diagnose.address_causes import CAST_NAN, CAST_NAN_HELP
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Refusal, RefusedIndex, RefusedSave, Uncaught
from tensorsan.finding import Access, Finding, Unchecked
from tensorsan.grammar import article, counted

# What torch's message says for each kind.
_MESSAGES = {
    "index-out-of-range": re.compile(
        r"out of (bounds|range)|out of DATA bounds|Class values must|idx >= 0|valid range"
    ),
    "undeclared-mutation": re.compile("modified by an inplace operation"),
}


class Refusals:
    """Holds each back until the exception is known to have got out, since a program may well catch it."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[int, Refusal]] = {}
        self.unchecked: list[Unchecked] = []

    def hold(self, offset: int, event: Refusal) -> None:
        """Backward on a GPU runs on a thread that has no line."""
        place = f"{event.stack[0].file}:{event.stack[0].position[0]}" if event.stack else ""
        self._latest[event.kind, place] = offset, event

    def release(self, error: Uncaught) -> dict[int, Refusal]:
        kinds = [kind for kind, message in _MESSAGES.items() if message.search(error.text)]
        keys = [(kind, place) for kind in kinds for place in (*error.places, "")]
        found = [self._latest.pop(key) for key in dict.fromkeys(keys) if key in self._latest]
        if not found:
            return {}
        offset, event = max(found, key=lambda each: each[0])
        if event.is_unexplained:
            self.unchecked.append(Unchecked("the cause of torch's error", "its line had raised too many like it"))
            return {}
        return {offset: event}


@wording(RefusedIndex)
def refused_index(event: RefusedIndex, context: Context) -> Finding:
    indices, extent = event.indices, event.high + 1
    element = f"{event.name}{words.index(event.index) if event.index else ''}"
    tensor = f"{article(event.indexed)} tensor"
    advice = f"compute the indices so that they lie between {event.low:,} and {event.high:,}"
    if event.ignored is not None:
        limit = f"the scores, {tensor}, have {extent:,} {'class' if extent == 1 else 'classes'}"
        advice = (
            f"labels count from 0: keep them below {extent:,}, or give the model at least {event.value + 1:,} outputs"
        )
        if event.value in (-1, -100, 255):
            advice = f"if {event.value} means 'no label', pass `ignore_index={event.value}`; it is {event.ignored} now"
    elif event.name == "tensor":
        limit = f"num_classes is {extent:,}"
    elif "embedding" in context.subject:
        limit = f"the table, {tensor}, has {counted(extent, 'row')}"
        advice += f", or give the table at least {event.value + 1:,} rows" * (event.value > 0)
    else:
        limit = f"{tensor} has" if event.dim < 0 else f"dimension {event.dim} of {tensor} has"
        limit += f" {counted(extent, 'element')}"
    if event.value == -1 and event.ignored is None:
        advice = "this operator does not count from the end: if -1 marks padding, clamp it to 0 and mask the result"
    if event.counts_from_one:
        advice = f"all of them lie between 1 and {extent:,}: if they count from 1, subtract 1 where they are made"
    story = (
        step("indexed", event.indexed_made, "the tensor that they index was made here")
        if event.ignored is None and event.name != "tensor"
        else []
    )
    more = f"{event.others:,} more of its elements {'is' if event.others == 1 else 'are'} out of range"
    return context.finding(
        f"{context.subject} was given {element} = {event.value}, but {limit}",
        label="torch raised its error here",
        view=indices,
        access=Access(element, indices.address_of(event.index) - indices.base, indices.itemsize),
        story=story + step("made", event.made, "the indices were made here"),
        notes=[more] * bool(event.others),
        help=CAST_NAN_HELP if event.value in CAST_NAN else advice,
    )


@wording(RefusedSave)
def refused_save(event: RefusedSave, context: Context) -> Finding:
    story = step("saved", event.saved, "autograd saved it here")
    story += step("used", next(iter(event.stack), None), "backward needed the old values, and raised its error here")
    writer, source = event.writer, (context.culprit and context.culprit.source) or ""
    plain = writer.rpartition("::")[2].rstrip("_")
    if ".step(" in source or "_foreach_" in writer or "_fused_" in writer:
        advice = "run every backward before this step, or compute the forward pass again after it; "
        advice += "`.detach()` what is carried over from an earlier iteration"
    elif plain in ("copy", "index_put", "fill", "zero", "_index_put_impl"):
        advice = "write into a `.clone()`, or build the new tensor with `torch.where`, `cat` or `stack`"
    else:
        advice = (
            f"compute a new tensor: `{plain}` in place of `{plain}_`, of an augmented assignment or of `inplace=True`"
        )
    return context.finding(
        f"{writer} changed {article(event.view)} tensor that autograd saved{context.line_of(event.saved)}",
        label="changed in place here",
        view=event.view,
        story=story,
        help=advice,
    )
