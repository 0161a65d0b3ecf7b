"""Maps the code of each fx graph to the lines that it was traced from, for aot_eager and exported programs."""

from __future__ import annotations

import atexit
import sys
from typing import Any

from tensorsan.watch import _core

_nodes_by_line: dict[tuple[str, int], int] = {}


def watch(graph_module: Any) -> None:
    graph_module._loader.cache = _core.call_after(graph_module._loader.cache, on_graph_source)
    module = graph_module.GraphModule
    module.recompile = _core.as_method(_core.call_after(module.recompile, on_recompiled))
    atexit.register(_core.call_before(int, on_exit))  # As a handler, so that a failure is listed and not printed.


def on_graph_source(args: tuple[Any, ...], name: str) -> None:
    _core.add_generated_path(name)


def on_recompiled(args: tuple[Any, ...], code: Any) -> None:
    node_traces = [node.meta.get("stack_trace") or "" for node in args[0].graph.nodes]
    if not any(node_traces):
        return
    from tensorsan.watch.compiled import traces  # `import torch` loads this module, and few programs get here.

    forward = type(args[0]).forward.__code__
    first = forward.co_firstlineno
    nodes = {first + offset: index for offset, index in code._lineno_map.items() if index is not None}
    _nodes_by_line.update({(forward.co_filename, line): index for line, index in nodes.items()})
    _core.trace_lines(forward.co_filename, {(line, 0): traces.site_of(node_traces[at]) for line, at in nodes.items()})


def on_exit(args: tuple[Any, ...]) -> None:
    if _nodes_by_line and isinstance(error := getattr(sys, "last_value", None), (IndexError, RuntimeError)):
        from tensorsan.watch.compiled import post_mortem

        post_mortem.examine(error, _nodes_by_line)
