"""non-finite: a NaN or an infinity did harm."""

from __future__ import annotations

import math
import struct
from dataclasses import replace

from tensorsan import wire
from tensorsan.diagnose import nonfinite_causes as causes
from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Birth, CallKind, Harm, NonFinite, Origin, Site
from tensorsan.finding import Access, Finding, Step
from tensorsan.grammar import article, counted

# The end of the message, and the label of the line.
HARMS = {
    Harm.BACKWARD: ("backward started from it", "backward started from it here"),
    Harm.PARAMETER: ("a parameter took it", "a parameter took it here"),
    Harm.STATISTICS: ("running statistics took it", "running statistics took it here"),
    Harm.DIVISOR: ("it turned a quotient into zero", "dividing by it gave zero here"),
    Harm.INDEX: ("it decided which element was picked", "it decided which element was picked here"),
    Harm.CAST: ("it was cast to an integer", "it was cast to an integer here"),
    Harm.READ_OUT: ("it was read out", "it was read out here"),
    Harm.EXPORTED: ("it was handed to Python or NumPy", "it was handed to Python or NumPy here"),
    Harm.PRINTED: ("it was printed", "it was printed here"),
    Harm.SAVED: ("it was saved", "it was saved here"),
    Harm.RAISED: ("the program failed on it", "it was found here, and the program failed"),
    Harm.FOUND: ("the program found it, and ended", "it was found here"),
}
LASTING = (Harm.BACKWARD, Harm.PARAMETER, Harm.STATISTICS)


def number(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


@wording(NonFinite)
def non_finite(event: NonFinite, context: Context) -> Finding | None:
    is_compiled = False
    if isinstance(eager := event.refined and wire.parse_event(event.refined.encode()), NonFinite):
        if eager.origin.birth is Birth.LITERAL and event.harm not in LASTING:
            return None
        # That run's gradients were random, so the sign of its infinity says nothing.
        are_infinite = math.isinf(number(eager.origin.value)) and math.isinf(number(event.origin.value))
        found = replace(eager.origin, value=event.origin.value) if are_infinite else eager.origin
        event, is_compiled = replace(event, origin=found, earlier=eager.earlier, later=eager.later), True
    origin = event.origin
    # The call that is blamed is over by now, so the event's own location is some later one.
    stack, calls = origin.cause.stack, origin.cause.calls
    context.look_from(replace(event, culprit=None, stack=stack, calls=calls, device=origin.device))
    cause = causes.explain(_facts(origin), _facts(event.earlier) if event.earlier else None)
    position = origin.view.unravel(origin.position)
    is_seen = origin.birth is not Birth.PEER
    notes = [_extent(origin)] * is_seen
    notes += cause.notes
    notes += ["the line was found by running the compiled graph again in eager mode"] * is_compiled
    if event.note and is_seen:
        notes.append("a program that expects it, or uses only the other elements, would look the same")
    finding = context.finding(
        f"{_what_happened(origin, context, cause.how)}, and {HARMS[event.harm][0]}",
        label=_label(origin) + f", in the module {origin.module}" * bool(origin.module),
        view=origin.view,
        access=Access(f"element {words.index(position)}", origin.view.address_of(position) - origin.view.base)
        if position and is_seen
        else None,
        story=_story(event),
        notes=notes,
        help=cause.help,
    )
    finding.story = [told for told in finding.story if told.frame != finding.culprit]
    return finding


def _facts(origin: Origin) -> causes.Facts:
    def known(bits: int | None) -> float | None:
        return None if bits is None else number(bits)

    node = next((call.name for call in origin.cause.calls if call.kind is CallKind.NODE), "")
    inputs = [causes.Input(i.name or "", i.dtype, known(i.value), known(i.low), known(i.high)) for i in origin.inputs]
    return causes.Facts(origin.birth, origin.operator, node, origin.view.dtype, number(origin.value), inputs)


def _name(origin: Origin) -> str:
    value = number(origin.value)
    return "NaN" if math.isnan(value) else f"{value}"


def _what_happened(origin: Origin, context: Context, how: str) -> str:
    if origin.birth is Birth.DATA:
        return f"{_name(origin)} came in with the data"
    if origin.birth is Birth.PEER:
        return f"{_name(origin)} came from another process"
    if origin.birth is Birth.LITERAL:
        return f"{_name(origin)} that the program has set reached this result"
    node = next((call.name for call in origin.cause.calls if call.kind is CallKind.NODE), "")
    subject = context.call_name or "this line"
    if node and not node.startswith("CompiledFunction"):
        subject = "a sum of gradients" if "AccumulateGrad" in node else f"the gradient of `{causes.forward_name(node)}`"
        return f"{subject} became {_name(origin)}" + f" from {how}" * bool(how)
    return f"{subject} made {_name(origin)}" + f" from {how}" * bool(how)


def _label(origin: Origin) -> str:
    if any(call.kind is CallKind.NODE for call in origin.cause.calls):
        return "it began in this line's backward"
    return "it came in here" if origin.birth in (Birth.DATA, Birth.PEER) else "it began here"


def _extent(origin: Origin) -> str:
    view, name = origin.view, "NaN" if _name(origin) == "NaN" else "infinite"
    if view.numel == 1:
        return f"the result is one {view.dtype} number"
    if origin.elements >= view.numel:
        return f"every element of {article(view)} tensor is {name}"
    are = "is" if origin.elements == 1 else "are"
    first = words.index(view.unravel(origin.position))
    return f"{counted(origin.elements, 'element')} of {article(view)} tensor {are} {name}, the first at {first}"


def _site(origin: Origin) -> Site | None:
    return next(iter(origin.cause.stack), None)


def _story(event: NonFinite) -> list[Step]:
    story = []
    if earlier := event.earlier:
        came = "came in" if earlier.birth is Birth.DATA else "was set" if earlier.birth is Birth.LITERAL else "began"
        story += step("origin", _site(earlier), f"the {_name(earlier)} that it was given {came} here")
    if later := event.later:
        label = "it spread to other values here" if later.birth is Birth.SPREAD else f"it became {_name(later)} here"
        story += step("used", _site(later), label)
    return story + step("harm", event.harmed, HARMS[event.harm][1])
