"""Kernels and operators that reach the wrong GPU memory, or read the right memory in the wrong way."""

from __future__ import annotations

import dataclasses

from tensorsan.diagnose import bounds, lifetime, words
from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.diagnose.cuda.launch import kernel_name, subject
from tensorsan.diagnose.scene import Block, Scene, frame_of
from tensorsan.finding import Access, Finding, Step
from tensorsan.geometry import View
from tensorsan.grammar import article, counted

_INFERENCES = {
    "rehearsal": "when the kernel ran on copies, changing only the bytes on that side gave another result",
    "pattern": "an output holds the value that tensorsan had put beside the tensor, on that side",
}
_UNSEEN = "work that tensorsan did not see"


def _writer(scene: Scene) -> str:
    if "unseen" not in scene.event:
        return subject(scene)
    return kernel_name(scene.event["kernel"]) if "kernel" in scene.event else _UNSEEN


def _claimed(scene: Scene, claim: Claim, story: list[Step]) -> Finding:
    named = {part: getattr(claim, part).replace(CALL, _writer(scene)) for part in ("message", "help")}
    return _if_unseen(scene, scene.claimed(dataclasses.replace(claim, **named), story))


def _if_unseen(scene: Scene, finding: Finding) -> Finding:
    """For damage that was there before the launch that noticed it."""
    if "unseen" not in scene.event:
        return finding
    if "suspects" in scene.event:
        finding.label = "launched in this call"
        finding.story += scene.step("last", "the last of them is launched here")
        count = scene.event["suspects"]
        finding.notes.append(
            f"it is the first of {count} launches that were given the tensor and could not be waited for"
        )
        finding.notes.append("any of them may be the writer")
        return finding
    finding.story += scene.step("noticed", "the damage was there before this call")
    if "kernel" in scene.event:
        finding.label = "launched in this call"
        finding.notes.append("this launch could not be waited for, and was the only such one to be given the tensor")
    else:
        finding.label = "the tensor was made here"
        finding.notes.append("the writer is not known: `unchecked` lists the launches that were not seen")
        finding.help = "look at the graphs, library calls and kernels that were given this tensor before the later line"
    return finding


def _made(scene: Scene, block: Block) -> str:
    where = scene.line_of(frame_of(block.fields.get("made")))
    return f"{block}, made{where}" if where else str(block)


def overrun(scene: Scene) -> Finding:
    event, block = scene.event, Block(scene.event["block"])
    itemsize = block.view.itemsize
    start, end = (address - block.start for address in event["range"])
    # A byte that was written may equal the red zone's.
    start, end = start // itemsize * itemsize, -(-end // itemsize) * itemsize
    if event.get("inferred"):
        claim = bounds.overrun(block.view, str(block), -itemsize if start < 0 else start, False)
        claim.message = f"{CALL} read {'before the start' if start < 0 else 'past the end'} of {block}"
        claim.access = claim.access_offset = None
        claim.notes.append(_INFERENCES[event["inferred"]])
    elif event.get("far"):
        claim = bounds.overrun(block.view, str(block), start, True)
        claim.message = f"{CALL} wrote far {'before the start' if start < 0 else 'past the end'} of {block}"
        claim.access = claim.access_offset = None
        victim = _made(scene, Block(event["hit"])) if "hit" in event else "memory that no tensor was using"
        claim.notes.append(f"the write landed in {victim}")
    else:
        claim = bounds.overrun(block.view, str(block), start, bool(event["writes"]), end - start)
    if "spared" in event:
        claim.notes.append(f"without red zones, this would have hit {_made(scene, Block(event['spared']))}")
    return _claimed(scene, claim, block.story("made", "exposed"))


def freed(scene: Scene) -> Finding:
    event, block = scene.event, Block(scene.event["block"])
    note, advice = lifetime.advice_for(block)
    verb = (
        "wrote to" if "written" in event else "was given the address of" if "launch" in event else "used the memory of"
    )
    if event.get("parameter", 0) < 0:
        verb = "uses"
        note = "a graph keeps the addresses that it captured, but not their tensors"
        advice = "keep the tensor for as long as the graph is replayed, and `copy_` new values into it"
    ending = f"{'moved' if block.was_moved else 'freed'}{scene.line_of(frame_of(block.fields.get('freed')))}"
    finding = scene.finding(
        "use-after-free",
        f"{_writer(scene)} {verb} {block} that was {ending}",
        label="in this call",
        tensor=block.view.info,
        story=block.story("made", "exposed", "freed"),
        notes=[note],
        help=advice,
    )
    return _if_unseen(scene, finding)


def ignored_strides(scene: Scene) -> Finding:
    view, name = scene.view, f"its {words.argument(scene.event['parameter'])}"
    if scene.event["doubt"] == "offset":
        message = f"{CALL} is given the storage of {article(view)} view ({name}), but not the view's offset"
        meant, fix = "code that has the offset built in", "start at the view's `data_ptr()`"
    else:
        message = f"{CALL} is given {article(words.layout(view))} {view} tensor ({name}), but not its strides"
        meant, fix = "code written for this layout", "pass `.contiguous()`"
    settle = "`tensorsan.check` on the function that takes the tensor settles it"
    advice = f"that is right for {meant}; otherwise {fix}; {settle}"
    claim = Claim("strides-ignored", message, "in this call", advice, view, draws=True, is_note=True)
    return _claimed(scene, claim, [])


def bad_index(scene: Scene) -> Finding:
    event, indices, indexed = scene.event, View.of(scene.event["indices"]), View.of(scene.event["indexed"])
    position: list[int] = []
    rest = event["position"]
    for size in reversed(indices.sizes):
        rest, index = divmod(rest, size)
        position.insert(0, index)
    element = f"{event.get('name', 'index')}{words.index(position) if position else ''}"
    offset = indices.data - indices.base + sum(i * stride for i, stride in zip(position, indices.strides, strict=True))
    tensor = article(f"{indexed} tensor")
    extent = f"{tensor} has" if event["dim"] < 0 else f"dimension {event['dim']} of {tensor} has"
    elements = counted(event["high"] + 1, "element")
    finding = scene.finding(
        "index-out-of-range",
        f"{event['operator']} was given {element} = {event['value']}, but {extent} {elements}",
        label="in this call",
        tensor=indices.info,
        access=Access(element, offset, indices.itemsize),
        notes=["on a GPU this ends in a device-side assert, which shows at some later line"],
        help=f"keep the indices between {event['low']} and {event['high']}",
    )
    finding.operator = event["operator"]
    return finding
