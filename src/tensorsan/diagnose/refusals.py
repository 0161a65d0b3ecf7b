"""torch's own errors for an index out of range, and for a saved tensor that was changed in place."""

from __future__ import annotations

import re
from dataclasses import replace

from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Refusal, RefusedSave, Uncaught
from tensorsan.finding import Finding, Unchecked
from tensorsan.grammar import article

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
        # The program goes on, as a server does that gives each request a thread.
        return {offset: replace(event, note=True) if error.ends_only_thread else event}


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
        advice = _out_of_place(source, plain)
    return context.finding(
        f"{writer} changed {article(event.view)} tensor that autograd saved{context.line_of(event.saved)}",
        label="changed in place here",
        view=event.view,
        story=story,
        help=advice,
    )


def _out_of_place(source: str, operator: str) -> str:
    if augmented := re.match(r"\s*([\w.]+)\s*(\*\*|//|[-+*/%&|^])=", source):
        name, sign = augmented.groups()
        return f"compute a new tensor: write `{name} = {name} {sign} ...`, since `{sign}=` changes the old one"
    if f"{operator}_(" in source:
        return f"compute a new tensor: call `{operator}` and use its result, since `{operator}_` changes the old one"
    return f"compute a new tensor with `{operator}`: look for `inplace=True`, or change a `.clone()`"
