"""Builds a graph of its own from the first steps of another, for one call's sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensorsan.watch.compiled.graph import Graph, Step


def module_up_to(graph: Graph, last: Step, inputs: Sequence[Any]) -> Any:
    """It takes the same inputs, and returns each tensor that `last` makes or that a later step needs."""
    root, part = torch.nn.Module(), torch.fx.Graph()
    nodes: dict[int, Any] = {}
    for step, value in zip(graph.inputs, inputs, strict=True):
        placeholder = part.placeholder(step.name)
        nodes[step.index] = value if step.symbol is not None else placeholder
    results = []
    for step in graph.steps[: last.index + 1]:
        if step.op == "get_attr":
            setattr(root, step.name, step.target)
            nodes[step.index] = part.get_attr(step.name)
        elif step.is_call:
            nodes[step.index] = part.create_node(step.op, step.target, *step.arguments(nodes), name=step.name)
            nodes[step.index].meta["stack_trace"] = step.trace
            if step.shape is not None and (step is last or max(step.users, default=0) > last.index):
                results.append(nodes[step.index])
    part.output(tuple(results))
    return torch.fx.GraphModule(root, part)
