"""Finds the modules whose calls are under way."""

from __future__ import annotations

from collections import deque
from typing import Any

from tensorsan.watch import frames, reachable


def running() -> list[Any]:
    """Innermost first."""
    calls = (frame for frame in frames.stack() if frame.f_code.co_name == "_call_impl")
    selves = (frames.variables(frame).get("self") for frame in calls)
    return list(filter(reachable.is_module, selves))


def running_path() -> bytes:
    """The innermost one's name in the outermost that holds it, or else its class."""
    modules = running()
    if not modules:
        return b""
    # A method such as `generate` runs without a call of its module.
    methods = (
        frames.variables(frame).get("self") for frame in frames.stack() if "self" in frame.f_code.co_varnames[:1]
    )
    outers = {id(module): module for module in reversed(list(filter(reachable.is_module, methods)))}
    paths = filter(None, (_path(outer, modules[0]) for outer in outers.values()))
    return next(paths, type(modules[0]).__name__).encode(errors="replace")


def _path(outer: object, wanted: object) -> str:
    """`named_modules` may be the program's own code."""
    waiting, seen = deque([("", outer)]), {id(outer)}
    while waiting:
        path, module = waiting.popleft()
        if module is wanted:
            return path.removeprefix(".")
        children = reachable.table_of(module, "_modules").items()
        waiting += [(f"{path}.{name}", child) for name, child in children if id(child) not in seen]
        seen.update(id(child) for _, child in children)
    return ""
