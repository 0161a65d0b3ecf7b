"""use-after-free on shared or mapped memory, with the line that unmapped it."""

from __future__ import annotations

from typing import NamedTuple

from tensorsan.diagnose.context import Context, step
from tensorsan.events import Fault, Unmapper, Unmapping
from tensorsan.finding import Access, Finding, Step
from tensorsan.grammar import article

COPY_FIRST = "or copy the data first, with `.clone()` or `.copy()`"


class _Words(NamedTuple):
    label: str
    advice: str


_WORDS = {
    Unmapper.CLOSED: _Words(
        "`close()` unmapped the memory here",
        f"call `close()` only after the last use of each tensor and array over the mapping, {COPY_FIRST}",
    ),
    Unmapper.WITH: _Words(
        "the end of this block closed the mapping",
        f"move the use into the `with` block, {COPY_FIRST}",
    ),
    Unmapper.RESIZED: _Words(
        "`resize()` moved or cut the mapping here",
        "make the tensor or array again after `resize()`",
    ),
    Unmapper.DROPPED: _Words(
        "the last reference to the mapping went here",
        "keep the `mmap` or `np.memmap`, or a tensor over it, in a variable for as long as the address is used",
    ),
    Unmapper.SEGMENT_CLOSED: _Words(
        "`SharedMemory.close()` unmapped the memory here",
        f"call `close()` only after the last use of each tensor and array over `.buf`, {COPY_FIRST}",
    ),
    Unmapper.SEGMENT_DROPPED: _Words(
        "the last reference to the `SharedMemory` went here, which called its `close()`",
        f"an array over `.buf` does not keep the `SharedMemory` open: store that object beside the array, {COPY_FIRST}",
    ),
    Unmapper.NATIVE: _Words(
        "the memory was unmapped here",
        "keep the tensor or object that owns the mapping while its memory is used, or `.clone()` the data first",
    ),
}


def advice_for(unmapping: Unmapping) -> str:
    return _WORDS[unmapping.by].advice


def step_of(unmapping: Unmapping) -> list[Step]:
    return step("freed", unmapping.site, _WORDS[unmapping.by].label)


def from_fault(event: Fault, context: Context, unmapping: Unmapping) -> Finding:
    views = [*(operand.view for operand in event.operands), event.unguarded]
    view = next((view for view in views if view and event.address in view.storage), None)
    what = f"{article(view)} tensor whose memory" if view else "memory that"
    return context.finding(
        f"{context.subject} {'wrote to' if event.write else 'read'} {what} has been unmapped",
        kind="use-after-free",
        label="written here" if event.write else "read here",
        view=view,
        access=Access(f"address {event.address:#x}"),
        story=step("borrowed", unmapping.borrowed, "the tensor borrowed the memory here") + step_of(unmapping),
        help=advice_for(unmapping),
    )
