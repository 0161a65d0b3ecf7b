"""Looks up the function and the source line of a place in a library, where the library records them."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess

LOOKUP_SECONDS = 20
# Code inlined from here is not the code that anyone should go and read.
LIBRARY_HEADERS = ("/usr/include/", "/usr/lib/gcc/", "/torch/include/", "/include/c++/", "/include/pybind11/")


@functools.cache
def look_up(library: str, offset: int) -> tuple[str | None, str | None, int | None]:
    """The function, file and line."""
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
    own = (place for place in places if not is_library_header(place[1]))
    return next(own, places[0] if places else (None, None, None))


def is_library_header(file: str | None) -> bool:
    return any(header in (file or "") for header in LIBRARY_HEADERS)


def _has_symbol_table(library: str) -> bool:
    """In a stripped library, addr2line names whichever exported function comes before the address."""
    # These import zipfile, which a run without findings does not need.
    from tensorsan.libraries.elf import open_elf
    from tensorsan.libraries.sources import Source, Unreadable

    try:
        with open_elf(Source(library)) as elf:
            return bool(elf.section(".symtab") or elf.section(".debug_line"))
    except Unreadable:
        return False
