"""Watches `mmap`, on which `SharedMemory` and `numpy.memmap` are built."""

from __future__ import annotations

from tensorsan.watch import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def watch(module: Any) -> None:
    methods = vars(getattr(module, "mmap", object))
    if type(methods.get("close")).__name__ != "method_descriptor":  # Some other module of that name.
        return
    with module.mmap(-1, 1) as sample:
        is_known = _core.know_mapping(sample)
    if not is_known:
        _core.unchecked("the line that closed a mapping", "this Python's mmap has an unknown layout")
        return
    for name in ("close", "__exit__", "resize"):
        _core.wrap(methods.get(name), "unmap", name)
