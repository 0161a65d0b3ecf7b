"""Finds the copies that a graph hands to a call that breaks it, as in `kernel(x[:, 3].contiguous())`."""

from __future__ import annotations

from tensorsan.watch.compiled.graph import Graph, Step
from tensorsan.watch.torch.operator_facts import names

MAY_COPY = names("getitem reshape reshape_as flatten ravel contiguous to float type_as")


def returned_by(graph: Graph) -> dict[int, Step]:
    """By their places among the results. A write to one is lost only if its source outlives the graph."""
    lasting = {step.storage for step in (*graph.inputs, *graph.outputs) if step and step.storage}

    def is_copy(step: Step) -> bool:
        if not step.is_call or step.operation not in MAY_COPY or not step.sources or len(step.users) > 1:
            return False
        source = graph.steps[step.sources[0]]
        return source.storage in lasting and step.storage not in (0, source.storage)

    return {place: step for place, step in enumerate(graph.outputs) if step and is_copy(step)}
