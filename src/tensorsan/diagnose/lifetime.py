"""use-after-free: an access through an address whose storage was freed or moved."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.scene import Block, Scene, frame_of
from tensorsan.finding import Access, Finding, Step
from tensorsan.geometry import View
from tensorsan.grammar import article

KIND = "use-after-free"
BLOB_HELP = "return a tensor that owns its memory: `.clone()` the result of `from_blob`, or give it a deleter"


def advice_for(block: Block) -> tuple[str, str]:
    """Why the address did not keep the memory, and what to do."""
    how = block.fields.get("exposed_by", "")
    if block.was_moved:
        what = "array" if how == "numpy()" else "address"
        return f"the {what} still points at the old memory", f"take the {what} again after the storage has moved"
    if how.endswith("data_ptr()") or how.startswith("."):
        return (
            f"{how.lstrip('.')} gives a plain address, which does not keep the memory alive",
            "keep the tensor in a variable until the call returns, or use `with tensorsan.pointers(...)`",
        )
    return (
        "native code kept its address, but no reference to it",
        "keep a reference to the tensor for as long as the address is used, or have the native code hold the tensor",
    )


def from_fault(scene: Scene, block: Block) -> Finding:
    address, writes = scene.event["address"], scene.event.get("write")
    note, advice = advice_for(block)
    ending = f"{'moved' if block.was_moved else 'freed'}{scene.line_of(frame_of(block.fields.get('freed')))}"
    return scene.finding(
        KIND,
        f"{scene.subject} {'wrote to' if writes else 'read'} {block} that was {ending}",
        label="written in this call" if writes else "read in this call",
        tensor=block.view.info,
        access=Access(f"element {words.index(block.view.index_of(address))}", address - block.start),
        story=block.story("made", "exposed", "freed"),
        notes=[note],
        help=advice,
    )


def from_unmapped(scene: Scene, view: View) -> Finding:
    """Shared or mapped memory, which has no story, because tensorsan did not allocate it."""
    verb = "wrote to" if scene.event.get("write") else "read"
    return scene.finding(
        KIND,
        f"{scene.subject} {verb} {article(view)} tensor whose memory has been unmapped",
        label="in this call",
        tensor=view.info,
        help="keep the tensor, and the mapping that it borrows, for as long as its address is used",
    )


def from_result(scene: Scene) -> Finding:
    return scene.finding(
        KIND,
        f"{scene.subject} returned {article(scene.view)} tensor over the memory of a tensor that is freed",
        label="returned by this call",
        tensor=scene.view.info,
        story=scene.block.story("made", "freed") if scene.block else [],
        help=BLOB_HELP,
    )


def from_bad_free(scene: Scene) -> Finding:
    block = scene.block
    what = f"{block} that was freed already" if block else "an address at which no live tensor starts"
    return scene.finding(
        KIND,
        f"this line freed {what}",
        label="freed here",
        tensor=block.view.info if block else None,
        story=block.story("made", "exposed", "freed") if block else [],
        help="give the memory one owner: look for native code that frees it, or that hands on its deleter",
    )


def from_borrowed(scene: Scene) -> Finding:
    memory, tensor = scene.event["memory"], article(f"{scene.view} tensor")
    story: list[Step] = scene.step("borrowed", "the tensor borrowed the memory here") + scene.step(
        "freed", "freed here"
    )
    if scene.event.get("result"):
        gone = "a local variable of a function that has returned" if memory == "stack" else "memory that it has freed"
        message, advice = f"{scene.subject} returned {tensor} over {gone}", BLOB_HELP
    elif memory == "heap":
        message = f"{scene.subject} used {tensor} over memory that native code has freed"
        advice = "`.clone()` the tensor before the memory's owner is destroyed"
    else:
        message = f"{scene.subject} used {tensor} over {article(memory)} that has since been resized or closed"
        advice = "`.clone()` the result of `frombuffer`, or make it again after the buffer has changed"
    label = "returned by this call" if scene.event.get("result") else "used here"
    return scene.finding(KIND, message, label=label, tensor=scene.view.info, story=story, help=advice)
