"""Finds the name by which a script can reach each native function, and the library that holds it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import mmap
import os
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from tensorsan.libraries import installed
from tensorsan.repro import origins
from tensorsan.repro.capture import c_values
from tensorsan.repro.code import CTYPES, TORCH, Code, Module, Shared, Unknown, dotted

TORCH_FOLDER = os.path.join(os.path.dirname(torch.__file__), "")


class Callee(NamedTuple):
    code: Any
    library: str = ""


class _Place(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _mapped_files() -> Iterator[tuple[range, str]]:
    with open("/proc/self/maps", "rb") as maps:
        for fields in (line.rstrip(b"\n").split(maxsplit=5) for line in maps):
            if len(fields) == 6 and fields[5].startswith(b"/"):
                yield range(*(int(end, 16) for end in fields[0].split(b"-"))), os.fsdecode(fields[5])


@functools.cache
def _locate(address: int) -> tuple[str, str]:
    """The library at an address, and the symbol if it has one."""
    place = _Place()
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place)):
        return "", ""
    path = os.fsdecode(place.file)
    if not os.path.isabs(path):  # The program may have changed its folder since.
        path = next((file for span, file in _mapped_files() if address in span), path)
    return os.path.abspath(path), os.fsdecode(place.symbol or b"") if place.address == address else ""


def is_cast(function: Any) -> bool:
    """ctypes makes its own casts through a foreign call."""
    return function is vars(ctypes)["_cast"]


def of_ctypes(function: Any) -> Callee:
    for name in ("memmove", "memset", "_string_at", "_wstring_at"):
        if function is getattr(ctypes, name, None):
            return Callee(dotted(CTYPES, name.lstrip("_")))
    path, symbol = _locate(ctypes.c_void_p.from_buffer(function).value or 0)
    kept = function._objects.values() if isinstance(function._objects, dict) else ()
    loaded = next((item for item in kept if isinstance(item, ctypes.CDLL)), None)
    name = function.__name__ if loaded else symbol
    if not path or not name.isidentifier():
        return Callee(Unknown("a function pointer that no library exports"))
    library = origins.ctypes_library(path, loader_class="PyDLL" if isinstance(loaded, ctypes.PyDLL) else "CDLL")
    setup = []
    if function.argtypes:
        argtypes = list(map(c_values.ctypes_type, function.argtypes))
        setup.append(Code(f"{{}}.{name}.argtypes = {{}}", (library, argtypes)))
    if function.restype is not ctypes.c_int and (function.restype is None or isinstance(function.restype, type)):
        setup.append(Code(f"{{}}.{name}.restype = {{}}", (library, c_values.ctypes_type(function.restype))))
    return Callee(Code(f"{{}}.{name}", (library,), tuple(setup)), path)


@functools.cache
def of_cffi(function: Any) -> Callee:
    cffi = sys.modules["_cffi_backend"]
    address = int(cffi.cast(cffi.new_primitive_type("uintptr_t"), function))
    path, name = _locate(address)
    if path and not name:  # The C library chooses these at load time, among variants that have no names.
        libc = ctypes.CDLL(None)
        named = {ctypes.cast(getattr(libc, n), ctypes.c_void_p).value: n for n in ("memcpy", "memmove", "memset")}
        name = named.get(address, "")
    if not name.isidentifier():
        return Callee(Unknown("a function pointer that no library exports"))
    kind = cffi.typeof(function)
    declarations: dict[str, Code | None] = {}
    parameters = [c_values.cffi_type(parameter, declarations) for parameter in kind.args] + ["..."] * kind.ellipsis
    prototype = c_values.cffi_type(kind.result, declarations, f"{name}({', '.join(parameters) or 'void'})")
    library = origins.loader(dotted(c_values.FFI, "dlopen"), path)
    return Callee(Code(f"{{}}.{name}", (library,), (*declarations.values(), c_values.cdef(f"{prototype};"))), path)


def _extensions() -> Iterator[types.ModuleType]:
    """Those that were built on the fly are in no table, and take longer to find."""
    for search in (lambda: list(sys.modules.values()), gc.get_objects):
        yield from filter(_is_extension, search())


def _search(owner: Any, label: str, name: str, depth: int = 0) -> str | None:
    """The path from `owner` to what watch/extensions.py calls `name`."""
    members = dict(vars(owner))
    if name.startswith(f"{label}.") and name[len(label) + 1 :] in members:
        return name[len(label) + 1 :]
    for key, member in members.items() if depth < 3 else ():
        is_submodule = type(member) is types.ModuleType and vars(member).get("__spec__") is None
        if is_submodule or issubclass(type(member), type):
            inner = _search(member, f"{label}.{key}" if is_submodule else key, name, depth + 1)
            if inner and key.isidentifier():
                return f"{key}.{inner}"
    return None


@functools.cache
def of_extension(name: str) -> Callee:
    """`name` is "module.function" or "Class.method"; or just "function", for a module that cffi compiled."""
    for module in _extensions():
        members = vars(module)
        if "." in name:
            path = _search(module, module.__name__.rpartition(".")[2], name)
        else:
            is_cffi = type(members.get("lib")).__module__ == "_cffi_backend"
            path = f"lib.{name}" if is_cffi and name in dir(members["lib"]) else None
        if path and not members["__file__"].startswith(TORCH_FOLDER):
            imported = origins.module(module.__name__, members["__file__"])
            return Callee(dotted(imported, path.removesuffix(".__init__")), members["__file__"])
    return Callee(Unknown(f"the module of {name}"))


@functools.cache
def of_operator(namespace: str, name: str) -> tuple[tuple[Any, ...], str]:
    """What registers an operator, as a script's setup, and its library. torch does not keep track."""
    modules = {vars(m)["__file__"]: m for m in list(sys.modules.values()) if _is_extension(m)}
    mapped = (file for _, file in _mapped_files() if ".so" in file and not file.startswith(installed.SYSTEM_FOLDERS))
    files = dict.fromkeys([*torch.ops.loaded_libraries, *modules, *mapped])
    files = {file: None for file in files if not file.startswith(TORCH_FOLDER) and "/nvidia/" not in file}
    path = next((f for f in sorted(files, key=lambda f: namespace not in f) if _mentions(f, namespace, name)), "")
    if package := origins.package_of(path or getattr(sys.modules.get(namespace), "__file__", None) or ""):
        return (package,), path
    if not path:
        return (Unknown(f"the Python code that defines torch.ops.{namespace}.{name}"),), ""
    load = Code("{}.ops.load_library({})", (TORCH, path))
    return (Shared("", load, f"the library {path}", path),), path


def _is_extension(module: object) -> bool:
    return type(module) is types.ModuleType and str(vars(module).get("__file__")).endswith(".so")


def _mentions(path: str, *words: str) -> bool:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:  # noqa: SIM117
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return all(data.find(word.encode()) >= 0 for word in words)
    return False


def single_process_group() -> tuple[Code, ...]:
    distributed = torch.distributed
    if not distributed.is_initialized():
        return ()
    template = f'{{0}}.init_process_group("{distributed.get_backend()}", store={{0}}.HashStore(), rank=0, world_size=1)'
    return (Code(template, (Module("torch.distributed", "dist"),)),)
