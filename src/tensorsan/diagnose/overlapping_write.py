"""overlapping-write: an operator's output overlaps itself or one of its inputs."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.touched import with_touched
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Operand, OperandsEvent
from tensorsan.finding import Finding
from tensorsan.grammar import article
from tensorsan.views.picture import draw


@wording(OperandsEvent, "overlapping-write")
def overlapping_write(event: OperandsEvent, context: Context) -> Finding | None:
    """The core only rules out the plain cases. Whether two views share a byte is decided here."""
    output, *inputs = event.operands
    if shared := next((each for each in inputs if each.view.region.meets(output.view.region)), None):
        return _of_input(event, context, output, shared)
    return _of_itself(event, context, output) if output.view.region.overlaps_itself else None


def _of_input(event: OperandsEvent, context: Context, output: Operand, shared: Operand) -> Finding:
    is_same = shared.view.region == output.view.region
    relation = "is also" if is_same else "overlaps"
    name = f"`{shared.name}`"
    finding = context.finding(
        f"{context.subject} wrote to {article(output.view)} tensor that {relation} its input {name}",
        label="overwrites what it still has to read",
        view=output.view,
        notes=[_consequence(event)],
        help="write the result to a new tensor" if is_same else "pass a `.clone()` of the input",
    )
    if shared.view.base == output.view.base and not is_same:
        finding.picture = draw([("output", output.view.info), ("input", shared.view.info)])
    return with_touched(finding, output.view, shared.view)


def _of_itself(event: OperandsEvent, context: Context, output: Operand) -> Finding:
    return context.finding(
        f"{context.subject} wrote to {words.laid_out(output.view)} tensor, some of whose elements share memory",
        label="a write to one element changes others",
        view=output.view,
        draws=True,
        notes=[_consequence(event)],
        help="write to a `.clone()`, which gives each element its own memory, or use the out-of-place operator",
    )


def _consequence(event: OperandsEvent) -> str:
    if event.note:
        return "the call could not be repeated without the overlap: to settle it, compare with the result on clones"
    return "the result depends on the order of the writes, and torch does not refuse this overlap"
