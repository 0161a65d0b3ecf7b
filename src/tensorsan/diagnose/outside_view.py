"""write-outside-view: a write inside the storage but outside the view that the call was given."""

from __future__ import annotations

from tensorsan.diagnose import allocations, words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.touched import with_touched
from tensorsan.diagnose.wordings import wording
from tensorsan.events import TRITON_LAUNCHER, OutsideView
from tensorsan.finding import Access, Finding
from tensorsan.geometry import View
from tensorsan.grammar import article, counted
from tensorsan.rules.outside_view import fills_misreading, has_element_at, is_halo, judge
from tensorsan.rules.strides import misreadings


@wording(OutsideView)
def outside_view(event: OutsideView, context: Context) -> Finding | None:
    view, subject, which = event.operand.view, context.subject, f" ({words.operand(event.operand)})"
    if event.launch and subject == TRITON_LAUNCHER:  # Its arguments are not numbered as the kernel's are.
        subject, which = event.launch.name, ""
    elif event.launch and event.operand.position < 0:  # Only the launch has shown the address.
        which = ""
    damage, is_attributed = range(event.address, event.address + event.bytes), event.attributed or not event.note
    # Native code knows only whether it has proof. The rule tells a warning from a note.
    if not (judged := judge(event.operand, damage, is_attributed)):
        return None
    if is_halo(view, damage):
        where, advice = "on both sides of", "check the first and the last index"
    elif not view.is_contiguous:
        where = "outside"
        advice = f"{subject} does not follow the view's strides: pass `.contiguous()`, and copy the result back"
    elif damage.start < view.data:
        where = "before the start of"
        advice = "check the first index, and that the call starts at the view's `data_ptr()` and not at its storage's"
    else:
        where = "past the end of"
        advice = f"make the call stop at the view's {counted(view.numel, 'element')}, or give it a padded copy"
    place = f"{where} {article(view)} view{which}"
    message = f"{subject} wrote {place}, into other data in the same storage"
    if not is_attributed:
        message = f"memory {place} changed during {subject}"
        advice = f"another thread, or an address that native code kept, may have been used on purpose; {words.SETTLE}"
    elif judged.note:
        meant = "a halo" if is_halo(view, damage) else "an address that only marks where to start"
        advice = f"that is right for {meant}; if the call should stay inside the view, {words.SETTLE}"
    finding = context.finding(
        message,
        severity=judged.severity,
        label="written in this call" if is_attributed else "changed during this call",
        view=view,
        access=_access(view, damage),
        story=allocations.made(event.block),
        help=advice,
        draws=True,
    )
    return with_touched(finding, view, _taken_for(view, damage) if is_attributed else None)


def _taken_for(view: View, damage: range) -> View | None:
    """The view without its strides, if the writes end where that does."""
    if not fills_misreading(view, damage):
        return None
    ends = [byte - (byte - view.data) % view.itemsize for byte in (damage[0], damage[-1])]
    fitting = [taken for taken in misreadings(view) if all(has_element_at(taken, end) for end in ends)]
    return min(fitting, key=lambda taken: taken.span.stop, default=None)


def _access(view: View, damage: range) -> Access:
    first = (damage.start - view.base) // view.itemsize
    last = (damage.stop - 1 - view.base) // view.itemsize
    elements = f"element {first:,}" if first == last else f"elements from {first:,} to {last:,}"
    return Access(f"{elements} of the storage", first * view.itemsize, (last - first + 1) * view.itemsize)
