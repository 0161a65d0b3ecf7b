"""dtype-mismatch: native code is declared for another element type than the tensor has."""

from __future__ import annotations

from collections.abc import Iterable

from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.wordings import wording
from tensorsan.events import DtypeMismatch
from tensorsan.finding import Finding
from tensorsan.grammar import article


@wording(DtypeMismatch)
def mismatch(event: DtypeMismatch, context: Context) -> Finding:
    view, declared, bits = event.operand.view, event.declared, 8 * event.declared.size
    converted = f"`.to(torch.{declared.family.value}{bits})`"
    advice = f"convert it first with {converted}, and copy it back if the call writes to it; or correct the declaration"
    if event.note:
        advice = f"if it works on the bits, pass `x.view(torch.int{bits})`; if not, {advice}"
    return context.finding(
        f"{context.subject} takes {words.operand(event.operand)} as `{declared.name} *`, "
        f"but is given {article(view)} tensor",
        view=view if event.operand.device is None else None,
        help=advice,
    )


def explain_overrun(finding: Finding, earlier: Iterable[Finding | None]) -> None:
    """Elements that are taken for wider ones run out early, and then the loop's bounds are not at fault."""
    if not finding.kind.startswith("out-of-bounds") or not finding.tensor:
        return
    for each in filter(None, earlier):
        is_proved = each.kind == "dtype-mismatch" and each.severity != "note"
        if is_proved and each.culprit == finding.culprit and str(each.tensor) == str(finding.tensor):
            finding.notes.insert(0, each.message)
            finding.help = each.help
            return
