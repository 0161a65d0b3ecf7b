"""Names the function, and the source line where there is debug information, of a place in machine code."""

from __future__ import annotations

import os

from tensorsan.events import Event
from tensorsan.finding import NativeFrame
from tensorsan.libraries.debug_info import look_up
from tensorsan.libraries.mangling import demangle
from tensorsan.libraries.mangling import shorten as shorten


def is_libc(place: Event) -> bool:
    return os.path.basename(str(place.get("library", ""))).startswith("libc.so")


def culprit(stack: list[Event]) -> NativeFrame | None:
    """The faulting place, or whoever asked `memcpy` or `memset` to go there."""
    if not stack:
        return None
    place = next((place for place in stack if not is_libc(place)), stack[0])
    is_trampoline = any(part in place.get("library", "") for part in ("libffi", "_cffi_backend", "_ctypes"))
    if is_trampoline and place is not stack[0]:
        return NativeFrame(library=stack[0]["library"], offset=stack[0]["offset"])
    return describe(place) if "library" in place else None


def describe(place: Event, with_line: bool = True) -> NativeFrame:
    library, offset, symbol = place.get("library"), place.get("offset"), place.get("symbol")
    function, file, line = look_up(library, offset) if library and (with_line or not symbol) else (None, None, None)
    if symbol and not file:
        function = demangle(symbol)
    return NativeFrame(function and shorten(function), library, offset, file, line)
