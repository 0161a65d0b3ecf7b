"""Names the function, and the source line where there is debug information, of a place in machine code."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess

from tensorsan.events import Event
from tensorsan.finding import NativeFrame
from tensorsan.libraries.mangling import demangle

LOOKUP_SECONDS = 20
LONGEST_NAME = 120
# Code inlined from here is not the code that anyone should go and read.
LIBRARY_HEADERS = ("/usr/include/", "/usr/lib/gcc/", "/torch/include/", "/include/c++/")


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
    function, file, line = _look_up(library, offset) if library and (with_line or not symbol) else (None, None, None)
    if symbol and not file:
        function = demangle(symbol) if symbol.startswith("_Z") else symbol
    return NativeFrame(function and shorten(function), library, offset, file, line)


def shorten(name: str) -> str:
    """A C++ name without its parameters, template arguments and return type."""
    name = name.replace("(anonymous namespace)::", "").replace("operator()", "operator")
    for _ in range(64):
        name, replaced = re.subn(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]", "", name)
        if not replaced:
            break
    # Of a lambda, name the function around it.
    words = [word for word in re.split(r"(?: const)?::\{lambda", name)[0].split() if word != "const"]
    return (words[-1] if words else name)[:LONGEST_NAME]


@functools.cache
def _look_up(library: str, offset: int) -> tuple[str | None, str | None, int | None]:
    tool = shutil.which("addr2line")
    if tool is None or not _has_symbol_table(library):
        return None, None, None
    command = [tool, "--functions", "--demangle", "--inlines", f"--exe={library}", hex(offset)]
    try:
        output = subprocess.run(command, capture_output=True, timeout=LOOKUP_SECONDS, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None, None, None
    lines = os.fsdecode(output).splitlines()
    places = []
    for function, place in zip(lines[::2], lines[1::2], strict=False):
        match = re.match(r"(.+):([1-9]\d*)(?: \(discriminator \d+\))?$", place)
        file, line = (os.path.normpath(match[1]), int(match[2])) if match else (None, None)
        places.append((None if function == "??" else function, file, line))
    own = (place for place in places if not any(header in (place[1] or "") for header in LIBRARY_HEADERS))
    return next(own, places[0] if places else (None, None, None))


def _has_symbol_table(library: str) -> bool:
    """In a stripped library, addr2line names whichever exported function comes before the address."""
    try:
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile
    except ImportError:  # An interpreter below `run` that has only borrowed tensorsan.
        return False
    try:
        with open(library, "rb") as file:
            elf = ELFFile(file)
            return elf.has_section(".symtab") or elf.has_section(".debug_line")
    except (OSError, ELFError):
        return False
