"""Learns from torch which Python files it has generated."""

from __future__ import annotations

import os
import sys
from typing import Any

from tensorsan.watch import _core

# Inductor names each module that it loads after its loader, wherever the cache is.
MODULE_PREFIXES = ("torch._inductor.runtime.compile_tasks.", "torch._inductor.codecache.")


def watch_inductor(codecache: Any) -> None:
    _core.add_generated_path(os.path.join(os.path.dirname(codecache.__file__), ""))
    cache = codecache.PyCodeCache
    cache.load_by_key_path = classmethod(_core.call_before(cache.load_by_key_path.__func__, on_generated_file))
    for name, module in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIXES):
            _core.add_generated_path(module.__file__ or "")


def watch_fx(graph_module: Any) -> None:
    graph_module._loader.cache = _core.call_after(graph_module._loader.cache, on_graph_source)


def on_generated_file(args: tuple[Any, ...]) -> None:
    _core.add_generated_path(args[2])


def on_graph_source(args: tuple[Any, ...], name: str) -> None:
    if not name.startswith("<"):  # With the profiler's metadata on, a graph's code is named like a file.
        _core.add_generated_path(name)
