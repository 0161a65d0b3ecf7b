"""One step of a walk over the objects that the program can reach. It runs none of the program's code."""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, GeneratorType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from tensorsan.watch import frames

MAX_NAMED_KEYS = 12  # A dictionary with more is a collection, and not a record.
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})
_STANDARD = os.path.dirname(os.__file__) + os.sep
_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_library(file: str) -> bool:
    """Whether it is Python's, torch's or tensorsan's."""
    torch = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or __file__) + os.sep
    return file.startswith((torch, _OWN, "<frozen")) or (file.startswith(_STANDARD) and not is_installed(file))


def is_installed(file: str) -> bool:
    return "-packages" in file


def is_module(value: object) -> bool:
    """Whether it is an `nn.Module`."""
    home = sys.modules.get("torch.nn.modules.module")
    return issubclass(type(value), getattr(home, "Module", ()))


def _is_users(module: object) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return module is sys.modules["__main__"] or (
        isinstance(file, str) and not is_library(file) and not is_installed(file)
    )


def members(name: str, value: Any, with_indices: bool = False) -> Iterator[tuple[str, object]]:
    """What an object holds, each under its name. The items of a collection share its name, unless `with_indices`."""
    kind = type(value)
    if issubclass(kind, dict):
        items = list(dict.items(value))
        keys = (str, int) if with_indices else (str,) if len(items) <= MAX_NAMED_KEYS else ()
        yield from ((f"{name}[{key!r}]" if type(key) in keys else name, item) for key, item in items)
    elif with_indices and issubclass(kind, (list, tuple)):
        listed = (list if issubclass(kind, list) else tuple).__iter__(value)
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(listed) if type(item) not in PLAIN)
    elif issubclass(kind, (list, tuple, deque, set, frozenset)):
        yield from ((name, item) for item in gc.get_referents(value))
    elif kind is GeneratorType:
        yield from frames.variables(value.gi_frame).items() if value.gi_frame else ()
    elif kind is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((free, held) for free, cell in cells for held in gc.get_referents(cell))
    elif kind is MethodType or kind is functools.partial:
        yield from ((name, item) for item in gc.get_referents(value))
    elif issubclass(kind, (type, ModuleType)):
        if _is_users(value if issubclass(kind, ModuleType) else sys.modules.get(vars(value).get("__module__", ""))):
            yield from ((f"{name}.{key}", item) for key, item in list(vars(value).items()))
    elif kind.__dictoffset__:
        attributes = dict(attributes_of(value))
        for table in ("_modules", "_buffers", "_parameters") if is_module(value) else ():
            attributes |= entries(attributes.pop(table, None))
        yield from ((f"{name}.{key}", item) for key, item in attributes.items())
    elif hasattr(kind, "__slots__"):
        yield from ((name, item) for item in gc.get_referents(value))


def attributes_of(value: object) -> dict[str, Any]:
    """Nothing if the class has put code of its own in the way, as a proxy does."""
    getter = next((vars(cls)["__dict__"] for cls in type(value).__mro__ if "__dict__" in vars(cls)), None)
    return entries(getter.__get__(value)) if type(getter) in (GetSetDescriptorType, MemberDescriptorType) else {}  # type: ignore[union-attr]


def entries(table: Any) -> dict[str, Any]:
    """A scripted module's tables are no dictionaries."""
    return dict(dict.items(table)) if issubclass(type(table), dict) else {}
