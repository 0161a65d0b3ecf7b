"""Names the function, and the source line where there is debug information, of a place in machine code."""

from __future__ import annotations

import itertools
from dataclasses import replace

from tensorsan.events import NativePlace
from tensorsan.finding import NativeFrame
from tensorsan.libraries.debug_info import is_library_header, look_up
from tensorsan.libraries.mangling import demangle, shorten
from tensorsan.rules.faults import responsible_place


def culprit(stack: list[NativePlace]) -> NativeFrame | None:
    """The faulting place, or whoever asked `memcpy` or `memset` to go there."""
    if not (place := responsible_place(stack)):
        return None
    is_trampoline = any(part in (place.library or "") for part in ("libffi", "_cffi_backend", "_ctypes"))
    if is_trampoline and place is not stack[0]:
        return NativeFrame(library=stack[0].library, offset=stack[0].offset)
    return _first_own_line(stack[stack.index(place) :]) if place.library else None


def _first_own_line(stack: list[NativePlace]) -> NativeFrame:
    """Without optimization, `std::fill` and its like are functions of their own. Their caller is the one to read."""
    frames = map(describe, itertools.takewhile(lambda place: place.library == stack[0].library, stack))
    first = next(frames)
    if not is_library_header(first.file):
        return first
    own = next((frame for frame in frames if not is_library_header(frame.file)), None)
    return own if own and own.file else replace(first, file=None, line=None)


def describe(place: NativePlace, with_line: bool = True) -> NativeFrame:
    library, offset, symbol = place.library, place.offset, place.symbol
    function, file, line = look_up(library, offset) if library and (with_line or not symbol) else (None, None, None)
    if symbol and not file:
        function = demangle(symbol)
    return NativeFrame(function and shorten(function), library, offset if library else None, file, line)
