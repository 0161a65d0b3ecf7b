"""What a C++ symbol's name says, following the Itanium C++ ABI."""

from __future__ import annotations

import functools
import re
import subprocess
import sys

GUARD_PREFIX = "_ZGVZ"  # The guard of a function-local static. The static itself has "_ZZ" in its place.

# Past any guard, table or thunk prefix and the qualifiers of a method, the outermost name's length.
_OUTERMOST = re.compile(r"_Z(?:GV|T[VISTHW]|Thn?\d+_|Tv\d+_n?\d+_)?Z?N[rVKRO]{0,4}([1-9]\d{0,2})", re.ASCII)
_LENGTH = re.compile(r"(?<!L[a-z])(?<![ST])[1-9]\d{0,3}", re.ASCII)

# A short name can expand without bound, so the C++ runtime's demangler gets a process and limits of its own.
_DEMANGLER = """
import ctypes, os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, resource.getrlimit(resource.RLIMIT_AS)[1]))
demangle = ctypes.CDLL("libstdc++.so.6").__cxa_demangle
demangle.restype = ctypes.c_char_p
os.write(1, (demangle(sys.stdin.buffer.read(), None, None, None) or b"")[:4000])
"""


def namespace(symbol: str) -> str | None:
    """The outermost namespace or class. None for a C name, a free function, and anything in `std`."""
    match = _OUTERMOST.match(symbol)
    return symbol[match.end() : match.end() + int(match[1])] if match else None


def guarded_static(guard: str) -> str:
    return "_ZZ" + guard.removeprefix(GUARD_PREFIX)


def uses_new_abi(symbol: str) -> bool:
    return "7__cxx11" in symbol or "B5cxx11" in symbol


def uses_old_abi(symbol: str) -> bool:
    """Whether it names the std::string of before C++11, which is "Ss" outside any identifier."""
    position = 0
    while symbol.startswith("_Z") and (found := symbol.find("Ss", position)) >= 0:
        length = _LENGTH.search(symbol, position, found)
        if not length:
            return True
        position = length.end() + int(length[0])
    return False


@functools.lru_cache(maxsize=256)
def demangle(symbol: str) -> str:
    """The name as it would stand in source code, or unchanged where that cannot be worked out."""
    if not symbol.startswith("_Z"):
        return symbol
    command = [sys.executable, "-I", "-S", "-c", _DEMANGLER]
    try:
        done = subprocess.run(command, input=symbol.encode(errors="replace"), capture_output=True, timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return symbol
    text = done.stdout.decode(errors="replace")
    text = text.replace("basic_string<char, std::char_traits<char>, std::allocator<char> >", "string")
    return (text if len(text) <= 300 else text[:297] + "...") or symbol
