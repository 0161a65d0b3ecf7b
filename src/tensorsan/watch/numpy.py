"""Watches NumPy, whose arrays share memory with tensors."""

from __future__ import annotations

import os
import sys
from typing import Any

from tensorsan.watch import _core, start

WRITING_METHODS = (
    "fill",
    "sort",
    "partition",
    "put",
    "byteswap",
    "setfield",
    "dot",
    "take",
    "cumsum",
    "cumprod",
    "round",
)
WRITING_FUNCTIONS = ("copyto", "putmask", "_place", "dot", "concatenate", "c_einsum")
RANDOM_METHODS = ("shuffle", "permuted", "random", "standard_normal")


def watch(numpy: Any) -> None:
    native = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")
    if native is None:  # Some other module of that name.
        return
    _core.add_runtime_path(os.path.dirname(numpy.__file__) + os.sep)
    _core.know_array(numpy.ndarray)
    if not hasattr(native, "get_handler_name") or not _core.take_numpy_allocator(native._ARRAY_API):
        _core.unchecked("overruns of NumPy's arrays", f"NumPy {numpy.__version__}'s allocator could not be replaced")
    huge_pages = native._set_madvise_hugepage(False)  # It returns the setting, and is older than the getter.
    native._set_madvise_hugepage(huge_pages)
    version = tuple(map(int, numpy.__version__.split(".")[:2]))
    _core.set_numpy_huge_pages(huge_pages, huge_pages and version >= (2, 2))
    members = vars(numpy.ndarray)
    for name in ("ctypes", "__array_interface__"):
        _core.wrap(members[name], "array_address", f".{name}")
    if start.options().light:
        return
    for name in ("empty", "empty_like"):
        _core.wrap(getattr(native, name), "array_empty", f"numpy.{name}")
    _core.wrap_slot(numpy.ndarray, "__setitem__", "array_write", "an assignment through NumPy")
    writers = [(name, members[name]) for name in WRITING_METHODS] + [("ufunc.at", vars(numpy.ufunc)["at"])]
    writers += [(n, f) for n, f in vars(native).items() if n in WRITING_FUNCTIONS or isinstance(f, numpy.ufunc)]
    for name, function in writers:
        hook = "ufunc" if isinstance(function, numpy.ufunc) else "array_write"
        _core.wrap(function, hook, f"NumPy's {name.lstrip('_')}")
    _core.wrap(vars(numpy.ufunc)["reduce"], "ufunc", "a reduction in NumPy")


def watch_random(random: Any) -> None:
    for name in () if start.options().light else RANDOM_METHODS:
        for cls in (random.Generator, random.RandomState):
            _core.wrap(vars(cls).get(name), "array_write", f"NumPy's {name}")
