"""write-outside-view: a write inside the storage but outside the view that was handed over."""

from __future__ import annotations

from tensorsan.diagnose import strides, words
from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.diagnose.scene import Scene
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.grammar import article, counted

FAR = 1 << 62
LONGEST_ROW = 1 << 16
SETTLE = "`tensorsan.check` on the function that takes the tensor settles it"


def distance(view: View, address: int, read_only: bool) -> int:
    """How unlikely it is that a write to `address` was meant for this view."""
    if address not in view.storage:
        return 2 * FAR
    return max(2 * (view.span.start - address), address - view.span.stop, 0) + (FAR if read_only else 0)


def has_element_at(view: View, address: int) -> bool:
    index = view.index_of(address)
    is_in_range = all(0 <= i < size for i, size in zip(index, view.sizes, strict=True))
    return is_in_range and address == view.data + sum(i * s for i, s in zip(index, view.strides, strict=True))


def fills_misreading(view: View, damage: range) -> bool:
    """Whether the writes end just where the view would end without its strides. A halo or padding goes on further."""
    for taken in strides.misreadings(view):
        ends = range(taken.span.stop, taken.data, -view.itemsize)[:LONGEST_ROW]
        last = next((end for end in ends if not has_element_at(view, end - view.itemsize)), 0)
        if view.data <= damage.start and last - view.itemsize < damage.stop <= last:
            return True
    return False


def is_halo(view: View, damage: range) -> bool:
    return damage.start < view.span.start and damage.stop > view.span.stop


def claim(view: View, name: str, damage: range, is_declared: bool, is_attributed: bool = True) -> Claim | None:
    """`is_declared`: the call had the view's extent. `is_attributed`: it reached these bytes through this view."""
    if view.numel == 1 and not is_declared:  # C's `&x[k]`, which says nothing of how much follows.
        return None
    is_on_both_sides = is_halo(view, damage)
    if is_on_both_sides:
        where, advice = "on both sides of", "check the first and the last index"
    elif not view.is_contiguous:
        where = "outside"
        advice = f"{CALL} does not follow the view's strides: pass `.contiguous()`, and copy the result back"
    elif damage.start < view.data:
        where = "before the start of"
        advice = "check the first index, and that the call starts at the view's `data_ptr()` and not at its storage's"
    else:
        where = "past the end of"
        advice = f"make the call stop at the view's {counted(view.numel, 'element')}, or give it a padded copy"
    message = f"{CALL} wrote {where} {article(view)} view ({name}), into other data in the same storage"
    is_error = is_attributed and is_declared and not is_on_both_sides
    is_note = not is_error and not (is_attributed and fills_misreading(view, damage))
    if not is_attributed:
        message = f"memory {where} {article(view)} view ({name}) changed during {CALL}"
        advice = f"another thread, or an address that native code kept, may have been used on purpose; {SETTLE}"
    elif is_note:
        meant = "a halo" if is_on_both_sides else "an address that only marks where to start"
        advice = f"that is right for {meant}; if the call should stay inside the view, {SETTLE}"
    first = (damage.start - view.base) // view.itemsize
    last = (damage.stop - 1 - view.base) // view.itemsize
    elements = f"element {first:,}" if first == last else f"elements from {first:,} to {last:,}"
    return Claim(
        "write-outside-view",
        message,
        "written in this call" if is_attributed else "changed during this call",
        advice,
        view,
        access=f"{elements} of the storage",
        access_offset=first * view.itemsize,
        access_bytes=(last - first + 1) * view.itemsize,
        draws=True,
        is_note=is_note,
        may_stop=is_error,
    )


def diagnose(scene: Scene) -> Finding | None:
    event, argument = scene.event, scene.event["argument"]
    damage = range(event["address"], event["address"] + event["bytes"])
    view, name = View.of(argument["view"]), words.argument(argument["position"])
    found = claim(view, name, damage, bool(argument.get("declared")), is_attributed=not scene.is_note)
    return scene.claimed(found, scene.block.story("made") if scene.block else []) if found else None
