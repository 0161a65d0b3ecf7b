"""Kernels and operators that reach the wrong GPU memory, or read the right memory in the wrong way."""

from __future__ import annotations

import dataclasses

from tensorsan.checks import bounds, lifetime, strides, words
from tensorsan.checks.claim import CALL, Claim
from tensorsan.checks.cuda.launch import subject
from tensorsan.checks.scene import Block, Scene, frame_of
from tensorsan.events import View
from tensorsan.finding import Access, Finding, Step
from tensorsan.grammar import article, counted

_EVIDENCE = {
    "gaps": "changing only bytes that are not part of the view",
    "offset": "changing only bytes that are not part of the view",
    "order": "laying the same values out contiguously",
}


def _claimed(scene: Scene, claim: Claim, story: list[Step]) -> Finding:
    named = {part: getattr(claim, part).replace(CALL, subject(scene)) for part in ("message", "help")}
    return scene.claimed(dataclasses.replace(claim, **named), story)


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
        claim.notes.append("when the kernel ran on copies, changing only the bytes on that side gave another result")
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
    return scene.finding(
        "use-after-free",
        f"{subject(scene)} {verb} {block} that was {ending}",
        label="in this call",
        tensor=block.view.info,
        story=block.story("made", "exposed", "freed"),
        notes=[note],
        help=advice,
    )


def ignored_strides(scene: Scene) -> Finding:
    event = scene.event
    is_bare = event["block"].get("exposed_by", "").endswith("data_ptr()")
    name = f"its {words.argument(event['parameter'])}"
    if scene.is_note:
        claim = strides.suspicion(scene.view, name, reads_gaps=event["evidence"] != "order")
    else:
        claim = strides.claim(scene.view, name, is_bare, False)
    claim.notes = [f"when the kernel ran on copies, {_EVIDENCE[event['evidence']]} gave another result"]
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
