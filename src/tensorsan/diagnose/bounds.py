"""out-of-bounds-write and out-of-bounds-read: an access before or past a storage."""

from __future__ import annotations

from dataclasses import replace

from tensorsan.diagnose import words
from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.diagnose.scene import Block, Scene
from tensorsan.events import Event
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.grammar import article


def overrun(view: View, noun: str, offset: int, writes: bool, size: int | None = None) -> Claim:
    verb = "wrote" if writes else "read"
    position = view.index_of(view.base + offset)
    if offset < 0:
        advice = "check the first index that the call uses: look for an `i - 1`, or an index of -1 that means 'none'"
    elif offset - view.storage_bytes < view.itemsize and size is not None and size <= view.itemsize:
        advice = "it is off by one: make the tensor one element longer, or stop the loop one sooner"
    else:
        advice = f"make the sizes and indices that {CALL} is given agree with the shape {words.index(view.sizes)}"
    return Claim(
        "out-of-bounds-write" if writes else "out-of-bounds-read",
        f"{CALL} {verb} {words.outside(offset, view.storage_bytes)} {noun}",
        "written in this call" if writes else "read in this call",
        advice,
        view,
        access=f"element {words.index(position)}" if position else f"byte {offset:,}",
        access_offset=offset,
        access_bytes=size,
    )


def from_fault(scene: Scene, block: Block) -> Finding:
    event = scene.event
    offset, writes = event["address"] - block.start, bool(event.get("write"))
    claim = overrun(block.view, str(block), offset, writes)
    for view in (View.of(argument["view"]) for argument in event.get("arguments", [])):
        if view.base == block.start and view.data + view.numel * view.itemsize > view.storage.stop and offset > 0:
            claim.notes.append(f"the call was given {article(words.layout(view))} {view} view of it")
            claim.help = "the call takes that view for dense data: pass `.contiguous()`"
            break
    return scene.claimed(claim, block.story("made", "exposed"))


def from_canary(scene: Scene) -> Finding:
    event, block = scene.event, scene.block
    assert block is not None
    offset, itemsize = event["address"] - block.start, block.view.itemsize
    first = offset // itemsize * itemsize  # A byte that was written may equal the canary.
    claim = overrun(block.view, str(block), first, True, -((first - offset - event["bytes"]) // itemsize) * itemsize)
    if event.get("late"):
        claim.message = claim.message.replace(CALL, "something")
        claim.label = "its address was given out here" if "exposed" in block.fields else "the tensor was made here"
        claim.help = "look at the native code that has this address; it wrote outside any call that tensorsan watches"
        claim.notes.append(f"the damage was noticed only later{scene.line_of(next(iter(scene.stack), None))}")
    return scene.claimed(claim, block.story("made", "exposed"))


def from_overreach(scene: Scene) -> Finding:
    block, view = scene.block, scene.view
    assert block is not None
    claim = overrun(
        block.view, str(block), view.span.stop - view.itemsize - block.start, bool(scene.event.get("write"))
    )
    claim.notes.append(f"it was given {article(view)} tensor that is laid over this memory, and is longer")
    claim.help = "correct the sizes or strides with which that tensor was made, as in `as_strided` or `from_blob`"
    return scene.claimed(claim, block.story("made", "exposed"))


def near_miss(view: View, name: str, offset: int, fault: Event) -> Claim:
    """An access that faulted in a repeat of the call, where the storage had been moved up against a fence."""
    return _seen_in_repeat(overrun(view, article(f"{view} tensor ({name})"), offset, bool(fault.get("write"))), fault)


def near_miss_of_own(size: int, offset: int, fault: Event) -> Claim:
    """The same for a tensor that the call made, of which only the size is known."""
    noun = article(f"{size:,}-byte tensor that it had made")
    claim = overrun(View(0, 0, size, "uint8", 1, (size,), (1,)), noun, offset, bool(fault.get("write")))
    advice = f"check the loops of {CALL} against the sizes of its outputs, scratch tensors and `.contiguous()` copies"
    return _seen_in_repeat(replace(claim, view=None, access=f"byte {offset:,}", help=advice), fault)


def _seen_in_repeat(claim: Claim, fault: Event) -> Claim:
    claim.native = fault.get("native", [])
    claim.notes.append("this was seen in a sandboxed repeat of the call, just before the real one")
    return claim
