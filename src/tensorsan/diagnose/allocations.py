"""What findings say of a block and its life."""

from __future__ import annotations

from tensorsan.diagnose.context import Context, step
from tensorsan.events import Allocation, Escape
from tensorsan.finding import Step
from tensorsan.grammar import article

_ESCAPES = {
    Escape.NUMPY: "shared with NumPy here",
    Escape.DLPACK: "exported through DLPack here",
    Escape.ADDRESS: "its address was taken here",
    Escape.BUFFER: "its address was taken here",
    Escape.CALL: "handed to native code here",
}


def name(block: Allocation) -> str:
    noun = "NumPy array" if block.numpy else "tensor"
    return article(f"{block.view} {noun}" if block.dtype else f"{block.size:,}-byte {noun}")


def name_of_freed(block: Allocation, context: Context) -> str:
    verb = "moved" if block.moved else "freed"
    return f"{name(block)} that was {verb}{context.line_of(block.freed)}"


def made(block: Allocation | None) -> list[Step]:
    return step("made", block.made, "made here") if block else []


def made_and_escaped(block: Allocation | None) -> list[Step]:
    making = made(block)
    escape = step("exposed", block.escaped, _ESCAPES[block.escape]) if block and block.escaped else []
    # Native code that makes a block has its address from the start, so that is no step of its own.
    return making if making and escape and making[0].frame == escape[0].frame else making + escape


def freed(block: Allocation | None) -> list[Step]:
    if block and block.moved:
        return step("freed", block.freed, f"moved here by {block.freed_by}, which freed its old memory")
    return step("freed", block.freed, "freed here") if block else []


def whole_life(block: Allocation | None) -> list[Step]:
    return made_and_escaped(block) + freed(block)
