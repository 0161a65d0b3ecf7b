"""Watches the libraries through which Python calls code that is in no extension module."""

from __future__ import annotations

import os
import sys

from tensorsan.watch import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _wrap_call(cls: type, hook: str, what: str) -> None:
    if not _core.wrap_slot(cls, "__call__", hook, what):
        _core.unchecked(f"calls through {what}", "its call slot could not be wrapped")


def watch_ctypes(module: Any) -> None:
    _core.know_ctypes(module.Structure.__base__, module._cast_addr)
    _wrap_call(module.CFuncPtr, "ctypes", "ctypes")
    module.dlopen = _core.around_load(module.dlopen)
    if hasattr(sys.modules.get("ctypes"), "_dlopen"):  # It was imported before watching began.
        sys.modules["ctypes"]._dlopen = module.dlopen  # type: ignore[attr-defined]


def watch_cffi(module: Any) -> None:
    owner = module.newp(module.new_pointer_type(module.new_primitive_type("int")))
    _core.know_cffi(module._CDataBase, type(owner), module.buffer)
    _wrap_call(module._CDataBase, "cffi", "cffi")
    module.load_library = _core.around_load(module.load_library)


def watch_numba(module: Any) -> None:
    _wrap_call(module.Dispatcher, "numba", "numba")


def watch_triton(module: Any) -> None:
    _core.add_runtime_path(os.path.dirname(os.path.dirname(module.__file__)) + os.sep)
    _wrap_call(module.GridExecutor, "interpreter", "Triton's interpreter")
    from tensorsan.watch import interpreter

    interpreter.watch(module)
