"""Inductor allocates without an operator, so the core does not see a graph's `empty`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsan.watch import _core
from tensorsan.watch.compiled.graph import Graph, Step

OPERATIONS = ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")


def is_empty(step: Step) -> bool:
    return step.is_call and step.operation in OPERATIONS and not step.is_foreign


def is_used_inside(graph: Graph, step: Step) -> bool:
    return any(user != graph.steps[-1].index for user in step.users)


def returned_by(graph: Graph) -> dict[int, Step]:
    """The results that nothing in the graph has touched, as when a kernel that breaks the graph is to fill them."""
    outputs = enumerate(graph.outputs)
    return {place: step for place, step in outputs if step and is_empty(step) and not is_used_inside(graph, step)}


def fill(graph: Graph, returned: dict[int, Step], results: Sequence[Any]) -> None:
    for place, step in returned.items():
        if results[place].is_cpu:
            graph.call_at(step, _core.fill_uninitialized, results[place])
        else:
            graph.skip("unwritten memory", "what Inductor allocates on a GPU is not marked")
