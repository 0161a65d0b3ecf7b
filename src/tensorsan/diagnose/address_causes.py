"""Says why an address was bad, where the evidence shows it."""

from __future__ import annotations

from collections.abc import Callable

from tensorsan.diagnose import words
from tensorsan.diagnose.sources import frame_of
from tensorsan.events import Clue, Evidence, KernelAccess, Operand
from tensorsan.finding import Finding, NativeFrame, Step
from tensorsan.geometry import View
from tensorsan.grammar import counted
from tensorsan.rules import clues

Namer = Callable[[View], str | None]
CAST_NAN = (-(1 << 63), -(1 << 31))
CAST_NAN_HELP = "that is what a NaN or an infinity becomes when it is cast to an integer: `--nan` finds where it began"


def add_cause(finding: Finding, event: Evidence, clue: Clue | None, name_of: Namer) -> bool:
    """Returns whether it has found one."""
    miss = clues.miss_of(event)
    if not miss:
        return False
    speaker = _Speaker(event, name_of)
    cause = speaker.wrap(miss) or (clue and speaker.clue(clue)) or speaker.size(miss, finding)
    if cause:
        note, finding.help = cause
        finding.notes.insert(0, note)
    return bool(cause)


class _Speaker:
    """Each cause is a note and a help."""

    def __init__(self, event: Evidence, name_of: Namer) -> None:
        self._event, self._name_of = event, name_of

    def _title(self, view: View) -> str:
        given = (words.operand(each) for each in self._event.given if each.view == view)
        name = self._name_of(view)
        return f"`{name}`" if name else next(given, "the tensor")

    def _element(self, holder: Operand, index: list[int], value: str) -> str:
        name = self._name_of(holder.view)
        equation = f"{words.index(index) if index else ''} = {value}"
        if name and not name.endswith("[...]"):
            return f"`{name}{equation}`"
        return f"`{equation.strip()}` in {self._title(holder.view)}"

    def wrap(self, miss: clues.Miss) -> tuple[str, str] | None:
        for target in clues.targets(self._event, miss):
            if (meant := clues.unwrapped(target, miss.address)) is not None:
                element = words.index(target.index_of(target.data + meant * target.itemsize))
                note = f"a 32-bit offset has wrapped around: element {element} of {self._title(target)} lies "
                note += f"{meant:,} elements from its first"
                return note, "compute the offset in 64 bits: widen the index before it is multiplied by the stride"
        return None

    def clue(self, clue: Clue) -> tuple[str, str]:
        element = self._element(clue.holder, clue.index, clue.value)
        holder, target = self._title(clue.holder.view), self._title(clue.target)
        if not clue.step:
            note = f"{element} fits no int32, and the address is where such a number leads as an index into {target}"
            finder = "; `--nan` finds where it began" * clue.value.lower().endswith(("nan", "inf"))
            return (
                note,
                f"test or clamp the coordinate before it is cast to an integer, in a way that a NaN fails{finder}",
            )
        value, extent = int(clue.value), -(-(clue.target.span.stop - clue.target.data) // clue.step)
        is_row = clue.step > clue.target.itemsize
        has = counted(extent, "row" if is_row else "element")
        has += f" of {counted(clue.step // clue.target.itemsize, 'element')}" * is_row
        note = f"{element} leads to this address as an index into {target}, which has {has}"
        if value in CAST_NAN:
            return note, CAST_NAN_HELP
        if value == -1:
            return note, f"-1 often marks a padding slot: skip or mask the entries of {holder} that are negative"
        if value < 0:
            return (
                note,
                f"native code does not count from the end: skip the negative entries of {holder}, or add {extent:,}",
            )
        advice = f"keep the values of {holder} below {extent:,}, or make {target} larger"
        # An array of sizes or of offsets has this value too.
        return note, advice + "; if they are sizes or ends, the loop goes one too far" * (value == extent)

    def size(self, miss: clues.Miss, finding: Finding) -> tuple[str, str] | None:
        """A count among the arguments that fits another tensor, or the damage."""
        view, access = miss.view, finding.access
        if not view or not view.is_contiguous or miss.address < view.span.stop:
            return None
        first = (miss.address - view.data) // view.itemsize
        end = (
            (view.base + access.offset + access.size - view.data) // view.itemsize
            if access and access.size and access.offset is not None
            else None
        )
        has = f"{self._title(view)} has {counted(view.numel, 'element')}"
        for count in (count for count in self._event.integers if count > first):
            other = next((each.view for each in self._event.given if each.view.numel == count), None)
            if other and view.numel not in self._event.integers:
                note = f"the call was given {count:,}, which is the size of {self._title(other)}, but {has}"
                return note, f"give {self._title(view)} that size too, or pass its own"
            if count == end and view.numel not in self._event.integers:
                note = f"the call was given {count:,}, and that is where its writes end, but {has}"
                return note, f"pass {view.numel:,} in its place, or make {self._title(view)} larger"
        return None


def add_kernel_access(finding: Finding, event: Evidence, access: KernelAccess, has_cause: bool) -> None:
    frame = frame_of(access.site)
    assert frame
    finding.native = NativeFrame(function=frame.function, file=frame.file, line=frame.line)
    first = f"lane {words.index(access.lane)}" if access.lane else "the one lane"
    lanes = (
        f"{first} of the {access.operation} is"
        if access.lanes == 1
        else f"{access.lanes:,} lanes of the {access.operation}, from {first} on, are"
    )
    program = access.program[0] if len(access.program) == 1 else tuple(access.program)
    finding.notes.append(f"in program {program}, {lanes} outside the tensor")
    label = f"this {access.operation}" + ("'s mask lets it through" if access.has_mask else " has no mask")
    label = f"in this {access.operation}" if has_cause and access.has_mask else label
    if finding.culprit and (finding.culprit.file, finding.culprit.line) == (frame.file, frame.line):
        finding.label = label
    else:
        finding.story.insert(0, Step("kernel", frame, label))
    miss = clues.miss_of(event)
    if has_cause or not miss or not miss.view or not miss.view.is_contiguous:
        return  # With gaps in the view, its strides are the likelier cause.
    is_before = miss.address < miss.view.data
    bound = "the lanes whose offset is negative" if is_before else "the lanes past the end, in every dimension"
    if access.has_mask:
        finding.help = f"make the mask of this {access.operation} also leave out {bound}"
    else:
        finding.help = f"give this {access.operation} a `mask=` that leaves out {bound}"
    if access.operation == "load" and is_before:
        finding.help += "; a `tl.where` afterwards does not prevent the read"
