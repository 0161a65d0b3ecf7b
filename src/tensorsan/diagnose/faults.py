"""A hardware fault, which can be any of four kinds."""

from __future__ import annotations

from tensorsan.diagnose import bounds, lifetime, metadata, wild
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Allocation, Fault
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.rules.faults import Mistake, judge


@wording(Fault)
def fault(event: Fault, context: Context) -> Finding:
    match judge(event):
        case Mistake.BAD_METADATA, View() as view:
            return metadata.bad_view(context, view, writes=event.write)
        case Mistake.UNMAPPED, View() as view:
            return lifetime.from_unmapped(event, context, view)
        case Mistake.FREED, Allocation() as block:
            return lifetime.from_fault(event, context, block)
        case Mistake.OVERRUN, Allocation() as block:
            return bounds.from_fault(event, context, block)
    return wild.from_fault(event, context)
