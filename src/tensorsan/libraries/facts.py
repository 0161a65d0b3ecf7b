"""The little that most rules need to know about a library. It is small enough to cache."""

from __future__ import annotations

from dataclasses import dataclass

from tensorsan.libraries import mangling
from tensorsan.libraries.elf import GLOBAL, UNIQUE, WEAK, Elf, Symbols

_TORCH_NAMESPACES = {"at", "c10", "c10d", "caffe2", "torch"}
_TORCH_C_PREFIXES = ("aoti_torch_", "torch_", "THP")
_TORCH_OUTSIDE_NAMESPACES = ("_ZN8pybind116detail11type_casterIN2at", "_ZN8pybind116detail11type_casterIN3c10")


@dataclass(frozen=True)
class Facts:
    machine: str
    soname: str | None
    needed: list[str]
    search_path: list[str]  # Its RUNPATH, or else its RPATH.
    has_runpath: bool
    # The guards of function-local statics that it lets the loader share, and how: "unique" or "global".
    guards: dict[str, str]
    # Those among them whose static it keeps to itself.
    split_guards: list[str]
    # The namespaces in which it exports code, and in which its own calls may go to another library.
    exports: list[str]
    replaceable: list[str]
    torch_imports: list[str]
    # Whether its own interface, or its use of torch's, has the C++11 std::string. None if nothing shows it.
    new_abi: bool | None
    openmp: str | None  # The OpenMP runtime that it is or contains.


def is_torch_symbol(name: str) -> bool:
    return (
        mangling.namespace(name) in _TORCH_NAMESPACES
        or name.startswith(_TORCH_C_PREFIXES + _TORCH_OUTSIDE_NAMESPACES)
        or (name.startswith("_Z") and name[2:].lstrip("0123456789").startswith("THP"))
    )


def gather(elf: Elf, symbols: Symbols) -> Facts:
    defined = symbols.defined
    guards, exports, replaceable = {}, set(), set()
    for name, symbol in defined.items():
        if name.startswith(mangling.GUARD_PREFIX):
            if symbol.replaceable:
                guards[name] = "unique" if symbol.binding == UNIQUE else "global"
        elif symbol.binding == GLOBAL and (space := mangling.namespace(name)):
            exports.add(space)
            if symbol.replaceable:
                replaceable.add(space)
    # A weak import, such as the _ZTH... initializer of a thread-local variable, may stay unresolved.
    imports = [name for name, symbol in symbols.undefined.items() if symbol.binding != WEAK]
    replaceable.update(filter(None, map(mangling.namespace, imports)))
    torch_imports = sorted(filter(is_torch_symbol, imports))
    interface = [name for name in defined if mangling.namespace(name) == "c10"] if "c10" in exports else []
    return Facts(
        machine=elf.machine,
        soname=elf.soname,
        needed=elf.needed,
        search_path=elf.search_path,
        has_runpath=elf.has_runpath,
        guards=guards,
        split_guards=[guard for guard in guards if not _shares_static(guard, symbols)],
        exports=sorted(exports),
        replaceable=sorted(replaceable),
        torch_imports=torch_imports,
        new_abi=_abi(torch_imports + interface, imports),
        openmp=_openmp(symbols),
    )


def _shares_static(guard: str, symbols: Symbols) -> bool:
    static = mangling.guarded_static(guard)
    # GCC 5 put the ABI tag on the static and not on its guard.
    return any(name in symbols.defined or name in symbols.undefined for name in (static, static + "B5cxx11"))


def _abi(torch_symbols: list[str], imports: list[str]) -> bool | None:
    # A library may link other code of either ABI, so its dealings with torch count first.
    for names in (torch_symbols, imports):
        new, old = any(map(mangling.uses_new_abi, names)), any(map(mangling.uses_old_abi, names))
        if new != old:
            return new
    return None


def _openmp(symbols: Symbols) -> str | None:
    if "__kmpc_fork_call" in symbols.defined:
        return "LLVM"  # Intel's runtime is the same code.
    return "GNU" if "GOMP_parallel" in symbols.defined or "GOMP_parallel_start" in symbols.defined else None
