"""write-outside-view: a write inside the storage but outside the view that was handed over."""

from __future__ import annotations

from tensorsan.checks import words
from tensorsan.checks.claim import CALL, Claim
from tensorsan.checks.scene import Scene
from tensorsan.events import View
from tensorsan.finding import Finding
from tensorsan.grammar import article, counted

FAR = 1 << 62


def distance(view: View, address: int, read_only: bool) -> int:
    """How unlikely it is that a write to `address` was meant for this view."""
    if address not in view.storage:
        return 2 * FAR
    return max(2 * (view.span.start - address), address - view.span.stop, 0) + (FAR if read_only else 0)


def claim(view: View, name: str, damage: range) -> Claim:
    first = (damage.start - view.base) // view.itemsize
    last = (damage.stop - 1 - view.base) // view.itemsize
    if not view.is_contiguous:
        where = "outside"
        advice = f"{CALL} does not follow the view's strides: pass `.contiguous()`, and copy the result back"
    elif damage.start < view.data:
        where = "before the start of"
        advice = "check the first index, and that the call starts at the view's `data_ptr()` and not at its storage's"
    else:
        where = "past the end of"
        advice = f"make the call stop at the view's {counted(view.numel, 'element')}, or give it a padded copy"
    elements = f"element {first:,}" if first == last else f"elements from {first:,} to {last:,}"
    return Claim(
        "write-outside-view",
        f"{CALL} wrote {where} {article(view)} view ({name}), into other data in the same storage",
        "written in this call",
        advice,
        view,
        access=f"{elements} of the storage",
        access_offset=first * view.itemsize,
        access_bytes=(last - first + 1) * view.itemsize,
        draws=True,
    )


def diagnose(scene: Scene) -> Finding:
    event, argument = scene.event, scene.event["argument"]
    damage = range(event["address"], event["address"] + event["bytes"])
    found = claim(View.of(argument["view"]), words.argument(argument["position"]), damage)
    return scene.claimed(found, scene.block.story("made") if scene.block else [])
