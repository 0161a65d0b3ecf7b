"""use-after-free: an access through an address whose storage was freed or moved."""

from __future__ import annotations

from tensorsan.diagnose import allocations, mappings, words
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Allocation, BadFree, DanglingResult, Escape, Fault, Memory, StaleBorrow
from tensorsan.finding import Access, Finding
from tensorsan.geometry import View
from tensorsan.grammar import article

BLOB_HELP = "return a tensor that owns its memory: `.clone()` the result of `from_blob`, or give it a deleter"


def advice_for(block: Allocation) -> tuple[str, str]:
    """Why the address did not keep the memory, and what to do."""
    if block.moved:
        what = "array" if block.escape is Escape.NUMPY else "address"
        return f"the {what} still points at the old memory", f"take the {what} again after the storage has moved"
    if block.escape is Escape.ADDRESS:
        return (
            f"{block.escaped_by.lstrip('.')} gives a plain address, which does not keep the memory alive",
            "keep the tensor in a variable or an attribute for as long as its address is used; "
            "`with tensorsan.pointers(...)` does that for one call",
        )
    return (
        "native code kept its address, but no reference to it",
        "keep a reference to the tensor for as long as the address is used, or have the native code hold the tensor",
    )


def from_fault(event: Fault, context: Context, block: Allocation) -> Finding:
    note, advice = advice_for(block)
    return context.finding(
        f"{context.subject} {'wrote to' if event.write else 'read'} {allocations.name_of_freed(block, context)}",
        kind="use-after-free",
        label="written in this call" if event.write else "read in this call",
        view=block.view,
        access=Access(f"element {words.index(block.view.index_of(event.address))}", event.address - block.data),
        story=allocations.whole_life(block),
        notes=[note],
        help=advice,
    )


def from_unmapped(event: Fault, context: Context, view: View) -> Finding:
    """Shared or mapped memory, which has no story, because tensorsan did not allocate it."""
    verb = "wrote to" if event.write else "read"
    return context.finding(
        f"{context.subject} {verb} {article(view)} tensor whose memory has been unmapped",
        kind="use-after-free",
        view=view,
        help="keep the tensor, and the mapping that it borrows, for as long as its address is used",
    )


@wording(DanglingResult)
def dangling_result(event: DanglingResult, context: Context) -> Finding:
    return context.finding(
        f"{context.subject} returned {article(event.view)} tensor over the memory of a tensor that is freed",
        label="returned by this call",
        view=event.view,
        story=allocations.made(event.block) + allocations.freed(event.block),
        help=BLOB_HELP,
    )


@wording(BadFree)
def bad_free(event: BadFree, context: Context) -> Finding:
    block = event.block
    what = f"{allocations.name(block)} that was freed already" if block else "an address at which no live tensor starts"
    return context.finding(
        f"this line freed {what}",
        label="freed here",
        view=block.view if block else None,
        story=allocations.whole_life(block),
        help="give the memory one owner: look for native code that frees it, or that hands on its deleter",
    )


@wording(StaleBorrow)
def stale_borrow(event: StaleBorrow, context: Context) -> Finding:
    advice, freed = BLOB_HELP, step("freed", event.freed, "freed here")
    if event.result:
        gone = (
            "a local variable of a function that has returned"
            if event.memory is Memory.STACK
            else "memory that it has freed"
        )
    elif event.memory is Memory.HEAP:
        gone = "memory that native code has freed"
        advice = "`.clone()` the tensor before the memory's owner is destroyed"
    else:
        gone = f"{article(event.owner)} that has since been resized or closed"
        advice = "`.clone()` the result of `frombuffer`, or make it again after the buffer has changed"
    if event.unmapped:
        advice, freed = mappings.advice_for(event.unmapped), mappings.step_of(event.unmapped)
    return context.finding(
        f"{context.subject} {'returned' if event.result else 'used'} {article(event.view)} tensor over {gone}",
        label="returned by this call" if event.result else "used here",
        view=event.view,
        story=step("borrowed", event.borrowed, "the tensor borrowed the memory here") + freed,
        help=advice,
    )
