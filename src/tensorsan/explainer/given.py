"""Finds the tensors that an expression can reach, and names them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tensorsan.views.tensors import is_array

MOST_OBJECTS = 200_000
_PLAIN = (str, bytes, int, float, complex, type(None))


def reachable(roots: Mapping[str, object], attributes: set[str]) -> list[tuple[str, Any]]:
    """Tensors and arrays, nearest first. Modules and classes are searched only under the names in `attributes`."""
    found = []
    seen: dict[int, object] = {}  # Keeps each alive, so that no id is used twice.
    pending = deque(roots.items())
    while pending and len(seen) < MOST_OBJECTS:
        name, value = pending.popleft()
        if id(value) in seen or type(value) in _PLAIN:
            continue
        seen[id(value)] = value
        if issubclass(type(value), torch.nn.parameter.UninitializedTensorMixin):
            continue  # A lazy module's placeholder has no memory yet.
        if issubclass(type(value), torch.Tensor) or is_array(value):
            found.append((name, value))
        pending += itertools.islice(_inside(name, value, attributes), MOST_OBJECTS)
    return found


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that the code mentions."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _inside(name: str, value: Any, attributes: set[str]) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        if value.is_leaf or value.retains_grad:
            yield f"{name}.grad", value.grad
    elif issubclass(kind, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in dict.items(value) if type(item) not in _PLAIN)
    elif issubclass(kind, list | tuple | deque):
        yield from ((f"{name}[{at}]", item) for at, item in enumerate(value) if type(item) not in _PLAIN)
    elif kind is types.FunctionType:
        yield from _captured(value, attributes)
    elif kind is types.MethodType or kind is types.BuiltinMethodType:
        yield from (("self", value.__self__), (name, getattr(value, "__func__", None)))
    elif kind is functools.partial:
        yield from (("function", value.func), ("args", value.args), *value.keywords.items())
    elif issubclass(kind, types.ModuleType | type):
        if not value.__name__.startswith(("torch", "numpy")):
            yield from ((f"{name}.{key}", item) for key, item in list(vars(value).items()) if key in attributes)
    else:
        if issubclass(kind, torch.nn.Module):
            tensors = itertools.chain(value.named_parameters(recurse=False), value.named_buffers(recurse=False))
            yield from ((f"{name}.{key}", item) for key, item in itertools.chain(tensors, value.named_children()))
        with contextlib.suppress(TypeError):
            yield from ((f"{name}.{key}", item) for key, item in list(vars(value).items()))
        for base in kind.__mro__:
            slots = (item for item in vars(base).values() if isinstance(item, types.MemberDescriptorType))
            yield from ((f"{name}.{slot.__name__}", getattr(value, slot.__name__, None)) for slot in slots)
        yield name, kind


def _captured(function: types.FunctionType, attributes: set[str]) -> Iterator[tuple[str, object]]:
    code = function.__code__
    if (function.__module__ or "").partition(".")[0] in ("torch", "numpy"):
        return
    attributes |= (mentioned := names_in(code))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not yet assigned.
            yield name, cell.cell_contents
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    yield from ((name, function.__globals__[name]) for name in sorted(mentioned) if name in function.__globals__)
