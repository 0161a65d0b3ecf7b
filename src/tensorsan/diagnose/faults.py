"""Decides what kind of mistake a hardware fault was, and which tensor it was meant for."""

from __future__ import annotations

from tensorsan.diagnose import bounds, lifetime, metadata, wild
from tensorsan.diagnose.scene import Block, Scene
from tensorsan.events import Event
from tensorsan.finding import Finding
from tensorsan.geometry import View

PAGE = 4096
# As far as a 32-bit index into doubles can reach.
FARTHEST = 1 << 34


def diagnose(scene: Scene) -> Finding:
    event, block, address = scene.event, scene.block, scene.event["address"]
    if event.get("bus") or event.get("no_address"):
        return wild.from_fault(scene)
    given = [argument["view"] for argument in event.get("arguments", [])]
    for view in map(View.of, filter(None, [*given, None if block else event.get("misfit")])):
        if not view.fits and address in view.span:
            return metadata.misfit(scene, view, "wrote to" if event.get("write") else "read")
    for argument in event.get("arguments", []):
        view = View.of(argument["view"])
        if argument["route"] == "address" and not block and not event.get("protected") and address in view.storage:
            return lifetime.from_unmapped(scene, view)
    if block and not block.fields.get("live") and block.distance(address) < PAGE:
        return lifetime.from_fault(scene, block)
    target = _intended_block(event, block if block and block.fields.get("live") else None)
    if target:
        return bounds.from_fault(scene, target)
    return lifetime.from_fault(scene, block) if block and "freed" in block.fields else wild.from_fault(scene)


def _intended_block(event: Event, neighbour: Block | None) -> Block | None:
    """A long jump lands nearer to some other block than to the one it started from, so the call's own come first."""
    address = event["address"]
    if neighbour and neighbour.distance(address) <= PAGE:
        return neighbour
    suspects = [s for s in event.get("suspects", []) if Block(s["block"]).distance(address) < FARTHEST]

    def rank(suspect: Event) -> tuple[bool, bool, int]:
        block = Block(suspect["block"])
        is_read_only = bool(event.get("write")) and not suspect.get("written")
        # Indices are more often too large than negative.
        return (
            is_read_only,
            not suspect.get("in_register"),
            block.distance(address) * (1 if address > block.start else 4),
        )

    near = [s for s in suspects if neighbour and s["block"]["data"] == neighbour.start]
    return Block(min(near or suspects, key=rank)["block"]) if suspects else neighbour
