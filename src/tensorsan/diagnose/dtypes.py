"""dtype-mismatch: native code is declared for another element type than the tensor has."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.wordings import wording
from tensorsan.events import DtypeMismatch
from tensorsan.finding import Finding
from tensorsan.grammar import article


@wording(DtypeMismatch)
def mismatch(event: DtypeMismatch, context: Context) -> Finding:
    view, declared, bits = event.operand.view, event.declared, 8 * event.declared.size
    advice = f"convert it first with `x = x.to(torch.{declared.family.value}{bits})`, or correct the declaration"
    if event.note:
        advice = f"if it works on the bits, pass `x.view(torch.int{bits})`; if not, {advice}"
    return context.finding(
        f"{context.subject} takes {words.operand(event.operand)} as `{declared.name} *`, "
        f"but is given {article(view)} tensor",
        view=view if event.operand.device is None else None,
        help=advice,
    )
