"""Finds what the program calls the tensors and arrays in some storages."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from tensorsan.events import Named
from tensorsan.geometry import View
from tensorsan.watch import _core, frames, reachable

MAX_NAMES = 8  # For each view.
MAX_VIEWS = 64
MAX_LENGTH = 200


class Search:
    """Walks outwards from the running frames, until it has seen everything or `most` objects."""

    def __init__(self, storages: Collection[int], most: int) -> None:
        self._storages = storages
        self._found: dict[View, list[tuple[str, object]]] = {}
        self._modules: list[tuple[str, Any]] = []
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        self._memory = (getattr(torch, "Tensor", ()), getattr(numpy, "ndarray", ()))
        self._parameter = getattr(sys.modules.get("torch.nn.parameter"), "Parameter", None)
        self._walk(most)

    def _walk(self, most: int) -> None:
        seen: dict[int, object] = {}
        groups = [deque(roots) for roots in _roots()]
        for waiting in groups:
            left = most // len(groups)
            while waiting:
                name, value = waiting.popleft()
                if issubclass(type(value), self._memory):
                    self._note(name, value)
                elif left > 0 and id(value) not in seen:
                    seen[id(value)] = value
                    if reachable.is_module(value):
                        self._modules.append((name, value))
                    inside = [each for each in reachable.members(name, value, True) if _may_hold_memory(each[1])]
                    left -= 1 + len(inside)
                    waiting += inside

    def _note(self, name: str, value: Any) -> None:
        for fields in _core.operand_of(value):
            if fields["view"]["base"] in self._storages and len(self._found) < MAX_VIEWS:
                self._found.setdefault(View(**fields["view"]), []).append((name, value))
        if (gradient := self._gradient(value)) is not None:
            self._note(f"{name}.grad", gradient)

    def _gradient(self, tensor: Any) -> object:
        if type(tensor) is not self._parameter:
            return None
        with sys.modules["torch"]._C.DisableTorchFunction():  # A mode of the program's would see the question.
            return tensor.grad

    def registered(self) -> Iterator[tuple[str, Any]]:
        """Each parameter and buffer, by its path in the outermost module that holds it."""
        parents: dict[int, tuple[str, Any]] = {}
        for _, module in self._modules:
            for name, child in reachable.table_of(module, "_modules").items():
                parents.setdefault(id(child), (name, module))
        for variable, module in self._modules:
            path: list[str] = []
            outer = module
            while id(outer) in parents and len(path) < len(parents):  # A module may hold its own parent.
                name, outer = parents[id(outer)]
                path.insert(0, name)
            for name, tensor in (
                reachable.table_of(module, "_parameters") | reachable.table_of(module, "_buffers")
            ).items():
                yield ".".join([*(path or [variable]), name]), tensor

    def names(self) -> list[Named]:
        paths: dict[int, str] = {}
        for path, tensor in self.registered() if self._found else ():
            paths.setdefault(id(tensor), path)
            if (gradient := self._gradient(tensor)) is not None:
                paths.setdefault(id(gradient), f"{path}.grad")
        names = []
        for view, found in self._found.items():
            known = dict.fromkeys(paths[id(value)] for _, value in found if id(value) in paths)
            names += [Named(name=path, view=view, is_registered=True) for path in known]
            names += [Named(name=name, view=view) for name, _ in found[:MAX_NAMES] if len(name) <= MAX_LENGTH]
        return names


def _may_hold_memory(value: Any) -> bool:
    """Most of a module's attributes are empty tables of hooks."""
    return not reachable.is_plain(value) and not (issubclass(type(value), dict) and not dict.__len__(value))


def _roots() -> list[list[tuple[str, object]]]:
    """In order of interest: the user's innermost frame, the other frames of the user's, and those of packages."""
    # Backward on a GPU runs on a thread of its own, while the program's waits.
    stack = frames.stack() or [frame for each in frames.stacks() for frame in each]
    stack = [frame for frame in stack if not reachable.is_library(frame.f_code.co_filename)]
    own = [frame for frame in stack if not reachable.is_installed(frame.f_code.co_filename)]
    scopes = {id(scope): scope for scope in [*(f.f_globals for f in own), vars(sys.modules["__main__"])]}
    others = [item for scope in scopes.values() for item in list(scope.items())]
    groups = [_variables(own[:1]), _variables(own[1:]) + others, _variables([f for f in stack if f not in own])]
    return [[(name, value) for name, value in group if _is_spelled_out(name)] for group in groups if group]


def _variables(stack: list[FrameType]) -> list[tuple[str, object]]:
    return [item for frame in stack for item in frames.variables(frame).items()]


def _is_spelled_out(name: object) -> bool:
    """Python, IPython and pytest have variables of their own, such as `.0`, `_12` and `@py_assert1`."""
    return type(name) is str and name.isidentifier() and not name.startswith("__") and name.strip("_0123456789") != ""
