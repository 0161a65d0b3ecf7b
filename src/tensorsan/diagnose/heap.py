"""out-of-bounds-write on native code's own memory: a vector, a block from malloc, or an array on the stack."""

from __future__ import annotations

import os
from dataclasses import replace

from tensorsan.diagnose import symbols, words
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.kernel_lines import native_line
from tensorsan.diagnose.wordings import wording
from tensorsan.events import CallKind, GlibcAbort, GlibcCheck, HeapOverrun, NativePlace
from tensorsan.finding import Access, Finding, Frame, Step
from tensorsan.grammar import article, counted
from tensorsan.libraries.debug_info import is_library_header

SIZES_HELP = "compare the size that the native code allocates with the indices that it writes"


@wording(HeapOverrun)
def heap_overrun(event: HeapOverrun, context: Context) -> Finding:
    block = article(f"{event.size:,}-byte block")
    where = words.outside(event.offset, event.size)
    amount = f"{'at least ' if event.goes_on else ''}{counted(event.bytes, 'byte')}"
    notes = ["the block is no tensor: it comes from `malloc` or `new`, as a `std::vector`'s does"]
    story = step("made", event.made, "the block was allocated in this call")
    if maker := _maker(event.maker):
        notes[0] += f"; it was allocated at {os.path.basename(maker.file)}:{maker.line}"
        story += [Step("made", maker, "its size was chosen here")] * bool(maker.source)
    advice = SIZES_HELP if event.offset >= 0 else "look for an index of -1 in the native code, or in what it is given"
    if event.late:
        message = f"something wrote {where} {block} that native code had allocated"
        notes.append(f"the damage was noticed only later{context.line_of(next(iter(event.stack), None))}")
        advice = "look at the native code that keeps this block, such as its threads, its backward and its destructor"
        label = "the block was allocated in this call" if event.made else "noticed here"
    else:
        message, label = f"{context.subject} wrote {where} {block} that it had allocated", "written in this call"
    return context.finding(
        message,
        label=label,
        access=Access(f"{amount} from byte {event.offset:,}", event.offset, event.bytes),
        story=story,
        notes=notes,
        help=advice,
    )


def _maker(place: NativePlace | None) -> Frame | None:
    if not place or not place.library:
        return None
    code = symbols.describe(replace(place, offset=place.offset - 1))  # The call, and not what follows it.
    return None if not code.file or is_library_header(code.file) else native_line(code)


@wording(GlibcAbort)
def glibc_abort(event: GlibcAbort, context: Context) -> Finding:
    said = f"glibc aborted with: {event.text.strip()}"
    if event.check is GlibcCheck.HEAP:
        return _damaged_heap(event, context, said)
    is_stack = event.check is GlibcCheck.STACK
    deed = "wrote past the end of an array on its stack" if is_stack else "was about to write past the end of a buffer"
    finding = context.finding(
        f"{context.subject} {deed}",
        notes=[said],
        help="compare the size of the native code's buffer with the count that it writes",
    )
    if is_stack and finding.native:  # The check is at the function's end, and says nothing of the line.
        finding.native = replace(finding.native, file=None, line=None)
    return finding


def _damaged_heap(event: GlibcAbort, context: Context, said: str) -> Finding:
    """glibc tells only who has noticed. That call is the writer only if no other can have been."""
    is_in_foreign_call = any(call.running and call.kind is CallKind.FOREIGN for call in event.calls)
    if is_in_foreign_call and not event.earlier:
        return context.finding(
            f"{context.subject} wrote outside a block from `malloc` or `new`",
            label="the only line that has called native code",
            notes=[said],
            help=SIZES_HELP,
        )
    finding = context.finding(
        "native code wrote outside a block from `malloc` or `new`, in a call that is not known",
        notes=[said],
        help="run parts of the program to find the call, or build the native code with `-fsanitize=address`",
    )
    finding.story = step("used", event.earlier, "the last call into native code before that was here")
    finding.story += step("noticed", next(iter(event.stack), None), "glibc noticed the damage here")
    return replace(finding, culprit=None, label=None, callers=[], operator=None, function=None, native=None)
