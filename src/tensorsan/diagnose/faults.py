"""A hardware fault, which is a wild-access unless it shows one of three other kinds."""

from __future__ import annotations

from tensorsan.diagnose import bounds, lifetime, mappings, metadata
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Allocation, Fault
from tensorsan.finding import Access, Finding
from tensorsan.geometry import View
from tensorsan.grammar import article
from tensorsan.rules.faults import NULL_PAGE, Mistake, judge


@wording(Fault)
def fault(event: Fault, context: Context) -> Finding:
    if event.unmapped:
        return mappings.from_fault(event, context, event.unmapped)
    match judge(event):
        case Mistake.BAD_METADATA, View() as view:
            return metadata.bad_view(context, view, writes=event.write)
        case Mistake.UNMAPPED, View() as view:
            return lifetime.from_unmapped(event, context, view)
        case Mistake.FREED, Allocation() as block:
            return lifetime.from_fault(event, context, block)
        case Mistake.OVERRUN, Allocation() as block:
            return bounds.from_fault(event, context, block)
    return _wild_access(event, context)


def _wild_access(event: Fault, context: Context) -> Finding:
    """A bad address that belongs to no tensor that tensorsan guards."""
    address = event.address
    verb = "wrote to" if event.write else "accessed" if event.read_or_write else "read"
    did = f"{context.subject} {verb}"
    views = [*(operand.view for operand in event.operands), event.unguarded]
    view = next((view for view in views if view and address in view.storage), None)
    what = article(f"{view} tensor") if view else "memory"
    story = []
    advice: str | None
    if event.bus:
        message = f"{did} {what} whose mapped file no longer has those bytes"
        advice = (
            "`.clone()` mapped tensors before their file is rewritten; for shared memory, see whether /dev/shm is full"
        )
    elif event.no_address:
        message = f"{context.subject} used an address that is impossible or wrongly aligned"
        advice = "look for an index or a pointer that holds garbage, or for a kernel that needs aligned data"
    elif event.truncated:
        view = event.truncated.view
        message = f"{did} {article(view)} tensor's address cut to 32 bits"
        advice = "declare `argtypes` with `ctypes.c_void_p`, or pass `ctypes.c_void_p(address)`: a bare int is a C int"
        story = step("exposed", event.truncated.escaped, f"the address was {view.data:#x} here")
    elif address < NULL_PAGE:
        message = f"{did} a null pointer"
        advice = "look for an argument that is None or empty, or a tensor on another device or the meta device"
    elif event.protected and event.write:
        message = f"{did} {what} that is read-only"
        advice = "`.clone()` a tensor that comes from `bytes` or a read-only mapping before writing to it"
    elif view:
        message = f"{did} {what} whose memory is no longer mapped"
        advice = "`.clone()` the tensor before the mapping or buffer that it borrows is closed"
    else:
        message = f"{did} an address at which there is no memory"
        advice = None
    access = None if event.no_address else Access(f"address {address:#x}")
    return context.finding(message, view=view, access=access, story=story, help=advice)
