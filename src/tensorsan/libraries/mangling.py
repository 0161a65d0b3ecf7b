"""Names C++ symbols for people, and reads what a mangled name says, following the Itanium C++ ABI."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence

DEMANGLER_SECONDS = 3
LONGEST_SIGNATURE = 300
LONGEST_NAME = 120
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
for symbol in sys.stdin.buffer.read().split(bytes(1)):
    os.write(1, (demangle(symbol, None, None, None) or b"")[:4000] + bytes(1))
"""
_STRING = "basic_string<char, std::char_traits<char>, std::allocator<char> >"
_demangled: dict[str, str] = {}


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


def demangle(symbol: str) -> str:
    return demangle_all([symbol])[0]


def demangle_all(symbols: Sequence[str]) -> list[str]:
    """Each name as it would stand in source code, or unchanged where that cannot be worked out."""
    pending = [symbol for symbol in symbols if symbol.startswith("_Z") and symbol not in _demangled]
    while pending:
        names = _run_demangler(pending)
        # If it ended early, the next symbol was too much for it, and the others get a new process.
        _demangled.update(zip(pending, [*names, ""], strict=False))
        pending = pending[len(names) + 1 :]
    return [_demangled.get(symbol) or symbol for symbol in symbols]


def _run_demangler(symbols: list[str]) -> list[str]:
    command = [sys.executable, "-I", "-S", "-c", _DEMANGLER]
    request = "\0".join(symbols).encode(errors="replace")
    try:
        output = subprocess.run(command, input=request, capture_output=True, timeout=DEMANGLER_SECONDS).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    except OSError:
        return []
    names = output.decode(errors="replace").replace(_STRING, "string").split("\0")[:-1]
    return [name if len(name) <= LONGEST_SIGNATURE else name[: LONGEST_SIGNATURE - 3] + "..." for name in names]


def shorten(name: str) -> str:
    """A demangled name without its parameters, template arguments and return type."""
    return _qualified_name(name)[:LONGEST_NAME]


def unqualified(name: str) -> str:
    """`index_elementwise_kernel` of `void at::native::index_elementwise_kernel<128, 4>(long)`."""
    return _qualified_name(name).rpartition("::")[2] or name


def _qualified_name(name: str) -> str:
    name = name.replace("(anonymous namespace)::", "").replace("operator()", "operator")
    for _ in range(64):
        name, replaced = re.subn(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]", "", name)
        if not replaced:
            break
    # Of a lambda, name the function around it.
    words = [word for word in re.split(r"(?: const)?::\{lambda", name)[0].split() if word != "const"]
    return words[-1] if words else name
