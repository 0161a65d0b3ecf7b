"""Turns a call's arguments into expressions that make them again."""

from __future__ import annotations

import enum
import sys
from typing import Any

import torch

from tensorsan.libraries import installed
from tensorsan.repro import origins
from tensorsan.repro.capture import c_values
from tensorsan.repro.capture.memory import LOWEST_ADDRESS, Memories
from tensorsan.repro.code import NUMPY, TORCH, Call, Code, Module, Unknown, dotted
from tensorsan.repro.tape import Handle, Step

MAX_DEPTH = 8
MAX_ITEMS = 1 << 16
MAX_HANDLES = 256
LITERALS = (type(None), bool, float, complex, type(Ellipsis))


class Handles:
    """The objects and pointers that native calls returned, with those calls."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, int], tuple[Handle, Step]] = {}

    @staticmethod
    def _key(value: object) -> tuple[object, int]:
        return (int, value) if isinstance(value, int) else (type(value), id(value))

    def add(self, value: object, step: Step) -> Handle:
        handle = Handle()
        self._known[self._key(value)] = (handle, step)
        if len(self._known) > MAX_HANDLES:
            del self._known[next(iter(self._known))]
        return handle

    def find(self, value: object) -> Handle | None:
        key = self._key(value)
        if entry := self._known.pop(key, None):
            self._known[key] = entry  # One that is in use is the last to be forgotten.
        return entry and entry[0]

    def makers(self) -> list[Step]:
        return [step for _, step in self._known.values()]


class Describer:
    """For one call. `limit` is the size up to which values are taken; `is_native`, whether numbers may be pointers."""

    def __init__(self, memories: Memories, handles: Handles, limit: int, is_native: bool) -> None:
        self.memories, self.handles, self.limit, self.is_native = memories, handles, limit, is_native
        self._depth = 0

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in LITERALS:
            return value
        if kind is int:
            return self._integer(value)
        if self._depth > MAX_DEPTH:
            return Unknown("a deeply nested value")
        self._depth += 1
        try:
            return self._describe(value)
        except Exception:  # Such as a tensor subclass with no storage. The program must not notice.
            return Unknown(f"a {kind.__name__}")
        finally:
            self._depth -= 1

    def _integer(self, value: int) -> Any:
        if not self.is_native or value < LOWEST_ADDRESS:
            return value
        return self.memories.address(value, self.limit) or self.handles.find(value) or value

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, (list, tuple, dict, set, frozenset, str, bytes, bytearray)) and len(value) > MAX_ITEMS:
            return Unknown(f"a {kind.__name__} of more than {MAX_ITEMS:,} items")
        if kind in (str, bytes):
            return value
        if kind is bytearray:
            return Code("bytearray({})", (bytes(value),))
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(self, value))
        if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            return {key: self(item) for key, item in value.items()}
        if kind in (set, frozenset):
            return Call(Code(kind.__name__), (list(map(self, value)),) if value else ())
        if kind is slice:
            return slice(self(value.start), self(value.stop), self(value.step))
        if kind is range:
            return Code("range({}, {}, {})", (value.start, value.stop, value.step))
        if kind in (torch.dtype, torch.layout, torch.memory_format):
            return dotted(TORCH, str(value).removeprefix("torch."))
        if kind is torch.device:
            return Code(f"{{}}.device({str(value)!r})", (TORCH,))
        if kind is torch.Generator:
            return None
        if handle := self.handles.find(value):
            return handle
        for describe in (self._numpy, c_values.ctypes_value, c_values.cffi_value):
            if (described := describe(value, self)) is not None:
                return described
        return _named(value) or Unknown(f"a {kind.__name__}")

    def _tensor(self, tensor: Any) -> Any:
        if tensor.layout is torch.strided and not tensor.is_quantized and not tensor.is_nested:
            described = self.memories.tensor(tensor, self.limit)
            described.requires_grad &= torch.is_grad_enabled()
            return described
        if tensor.layout is torch.sparse_coo:
            parts = [tensor._indices(), tensor._values()]
        elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
            parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
        else:
            parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
        layout = str(tensor.layout).removeprefix("torch.")
        return Call(dotted(TORCH, f"{layout}_tensor"), self((*parts, tensor.shape)))

    def _numpy(self, value: Any, _: object) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy is None:
            return None
        if isinstance(value, numpy.ndarray):
            return self.memories.array(value, self.limit)
        if isinstance(value, (numpy.number, numpy.bool_)):
            return Call(dotted(NUMPY, type(value).__name__), (self(value.item()),), fixed=True)
        if isinstance(value, numpy.dtype) and value.kind in "biufc":
            return Code(f"{{}}.dtype({value.name!r})", (NUMPY,))
        return None


def public_name(module_name: object, path: str) -> Code | None:
    """For something that an installed module defines."""
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    file = getattr(module, "__file__", None) or ""
    if module is None or not all(part.isidentifier() for part in path.split(".")):
        return None
    if module_name == "builtins":
        return Code(path)
    if module_name == "numpy":
        return dotted(NUMPY, path)
    if module.__name__.partition(".")[0] == "torch":
        return dotted(TORCH if module is torch else Module(module.__name__), path)
    if installed.is_installed(file) or file.endswith(".so"):
        return dotted(origins.module(module.__name__, file), path)
    return None


def _named(value: Any) -> Code | Call | None:
    """Classes, members of enumerations, pybind11's included, and objects of an extension's classes."""
    kind = type(value)
    if isinstance(value, type):
        return public_name(value.__module__, value.__qualname__)
    if isinstance(value, enum.Enum) or hasattr(kind, "__members__"):
        return public_name(kind.__module__, f"{kind.__qualname__}.{value.name}")
    is_native = str(getattr(sys.modules.get(kind.__module__), "__file__", "")).endswith(".so")
    # Nobody saw it being made, but a new one may do.
    return Call(cls) if is_native and (cls := public_name(kind.__module__, kind.__qualname__)) else None
