"""Checks the indices of Inductor's kernels, whose own checks name neither the tensor nor the line, and may abort.

Indices that follow from the inputs in a few cheap steps are checked before each call. The others need a replay.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate

from tensorsan.events import GraphIndex
from tensorsan.watch import _core, evidence
from tensorsan.watch.compiled import replay
from tensorsan.watch.compiled.graph import Graph, Step, Value
from tensorsan.watch.compiled.tensors import is_plain, view_of
from tensorsan.watch.replay.sandbox import Inconclusive
from tensorsan.watch.torch.operator_facts import names

CHECKS = "indices that are computed"
MAX_STEPS = 8
INTEGERS = (torch.int64, torch.int32)
TABLES = names("embedding embedding_bag _embedding_bag _embedding_bag_forward_only")
LOSSES = names("cross_entropy cross_entropy_loss nll_loss nll_loss_nd nll_loss_forward")
ALONG_DIM = names("gather scatter scatter_add scatter_reduce index_select index_add index_copy index_reduce index_fill")
BY_LIST = names("index index_put")
INDEXING = TABLES | LOSSES | ALONG_DIM | BY_LIST | {"getitem", "setitem"}
CHEAP = names("""
    view reshape flatten squeeze unsqueeze t transpose permute expand contiguous clone to long int getitem size
    add sub mul floordiv mod clamp arange pad
""")


class Use(NamedTuple):
    step: Step
    name: str
    indices: Step
    indexed: Step
    dim: int
    wraps: bool = False  # Negative indices count from the end.
    ignored: int = 0


def _uses(graph: Graph, step: Step) -> Iterator[Use]:
    def argument(place: int, name: str, default: object = None) -> Any:
        given = step.args[place] if place < len(step.args) else step.kwargs.get(name, default)
        return graph.steps[given.step] if type(given) is Value else given

    operation, first = step.operation.rstrip("_"), argument(0, "input")
    if not step.is_call or step.is_foreign or not isinstance(first, Step) or not first.shape:
        return
    if operation in TABLES:
        second = argument(1, "weight")
        indices, table = (first, second) if first.dtype in INTEGERS else (second, first)
        yield Use(step, "indices", indices, table, 0)
    elif operation in LOSSES:
        ignored = argument(4, "ignore_index", -100)
        yield Use(step, "target", argument(1, "target"), first, int(len(first.shape) > 1), ignored=ignored)
    elif operation in ALONG_DIM and type(dim := argument(1, "dim")) is int:
        yield Use(step, "index", argument(2, "index"), first, dim % len(first.shape), operation == "index_fill")
    elif operation in BY_LIST and isinstance(listed := argument(1, "indices"), (list, tuple)):
        yield from _subscripts(graph, step, first, [slice(None) if part is None else part for part in listed])
    elif operation in ("getitem", "setitem"):
        yield from _subscripts(graph, step, first, step.args[1] if isinstance(step.args[1], tuple) else step.args[1:2])


def _subscripts(graph: Graph, step: Step, indexed: Step, parts: Sequence[Any]) -> Iterator[Use]:
    items = [graph.steps[part.step] if type(part) is Value else part for part in parts]

    def dims_taken(item: Any) -> int:
        if isinstance(item, Step) and item.dtype in (torch.bool, torch.uint8):
            return len(item.shape or ())
        return int(item is not None and item is not Ellipsis and type(item) is not bool)

    dim = 0
    for item in items:
        if isinstance(item, Step):
            yield Use(step, "index", item, indexed, dim, wraps=True)
        dim += len(indexed.shape or ()) - sum(map(dims_taken, items)) if item is Ellipsis else dims_taken(item)


def _is_sound(use: Use) -> bool:
    are_tensors = isinstance(use.indices, Step) and isinstance(use.indexed, Step) and use.indexed.shape
    return bool(are_tensors and use.indices.dtype in INTEGERS and type(use.ignored) is int)


def _cheap_steps(graph: Graph, use: Use) -> set[int] | None:
    """The steps that the indices follow from, if they are few, and nothing can have changed integers in place."""
    earlier = graph.steps[: use.step.index]
    needed = {use.indices.index}
    for step in reversed(earlier):
        if step.index not in needed or step.op == "placeholder":
            continue
        if (
            step.operation not in CHEAP
            or step.is_foreign
            or step.dtype not in (*INTEGERS, None)
            or len(needed) > MAX_STEPS
        ):
            return None
        needed.update(step.sources)
    changers = (step for step in earlier if step.writes or step.is_foreign)
    changed = (graph.steps[index] for step in changers for index in step.sources[: 1 if step.writes else None])
    # A lone number among the inputs is a counter, such as a batch norm's, and no view of the indices.
    if any(each.dtype in INTEGERS and (each.shape or each.is_call or each.index in needed) for each in changed):
        return None
    return needed


class Plan:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        uses = [use for step in graph.steps for use in _uses(graph, step) if _is_sound(use)]
        # Layers often share their indices and sizes.
        self._uses = list({(use.indices, use.indexed.shape, *use[4:]): use for use in reversed(uses)}.values())[::-1]
        needs = {use: _cheap_steps(graph, use) for use in self._uses}
        self._direct = [use for use, steps in needs.items() if steps]
        needed = {index for steps in needs.values() for index in steps or ()}
        self._steps = [graph.steps[index] for index in sorted(needed) if graph.steps[index].is_call]
        self._sources = [(step.index, place) for place, step in enumerate(graph.inputs) if step.index in needed]
        inner = set(graph.all_steps) - set(graph.steps)
        self._has_inner_uses = any(_may_index(step) for step in inner)
        self._needs_replay = self._has_inner_uses or len(self._direct) < len(self._uses)
        self._sizes = [(step.symbol, place) for place, step in enumerate(graph.inputs) if step.symbol is not None]

    def check(self, inputs: Sequence[Any], thoroughly: bool) -> None:
        """Before a call."""
        if self._direct:
            self._check_direct(inputs)
        if thoroughly and self._needs_replay:
            self._graph.skip(CHECKS, "after its first call, a bad one is named only if its kernel raises an error")
            self.check_by_replay(inputs)

    def _check_direct(self, inputs: Sequence[Any]) -> None:
        values = {index: inputs[place] for index, place in self._sources}
        tensors = [value for value in values.values() if isinstance(value, torch.Tensor)]
        if not all(map(is_plain, tensors)):
            return self._graph.skip("indices", "they are no plain tensors")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return self._graph.skip("indices", "nothing may be added to a CUDA graph while it is captured")
        for step in self._steps:
            values[step.index] = self._graph.evaluate(step, values)
        sizes = tuple((symbol, inputs[place]) for symbol, place in self._sizes)
        for use in self._direct:
            if (indexed := _stand_in(use.indexed.shape, use.indexed.dtype, sizes)) is not None:
                self._graph.call_at(use.step, _check, use, values[use.indices.index], indexed)
        return None

    def check_by_replay(self, inputs: Sequence[Any]) -> None:
        if not self._needs_replay:
            return
        try:
            outcome = replay.in_sandbox(functools.partial(self._replay, inputs), inputs)
        except Inconclusive as reason:
            return self._graph.skip(CHECKS, reason.why)
        for found in outcome.evidence:
            if isinstance(found, GraphIndex):
                evidence.forward(found)

    def _replay(self, inputs: Sequence[Any]) -> None:
        waiting = [use for use in self._uses if use not in self._direct]

        def before(step: Step, values: dict[int, Any]) -> None:
            while waiting and waiting[0].step is step:
                use = waiting.pop(0)
                indices, indexed = values[use.indices.index], values[use.indexed.index]
                if is_plain(indices) and is_plain(indexed):
                    self._graph.call_at(step, _check, use, indices, indexed)
            if not waiting and not self._has_inner_uses:
                raise StopIteration

        def run_node(interpreter: Any, node: Any) -> Any:
            check_node(node, *interpreter.fetch_args_kwargs_from_env(node))
            return original(interpreter, node)

        # It runs the graphs inside this one, such as a custom function's backward. This is a sandbox.
        original, torch.fx.Interpreter.run_node = torch.fx.Interpreter.run_node, run_node
        replay.run_backward(inputs, self._graph.run(inputs, before))


def _may_index(step: Step) -> bool:
    is_slicing = step.operation in ("getitem", "setitem") and len(step.sources) <= 1 + (step.operation == "setitem")
    return step.is_call and step.operation.rstrip("_") in INDEXING and not is_slicing


def check_node(node: Any, args: Any, kwargs: Any) -> None:
    """For one node of any fx graph, with the values that it is called with."""
    if node.op not in ("call_function", "call_method"):
        return
    part, values = torch.fx.Graph(), []

    def as_input(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        values.append(value)
        placeholder = part.placeholder(f"input{len(values)}")
        placeholder.meta["example_value"] = value
        return placeholder

    call = part.create_node(node.op, node.target, *map_aggregate((args, kwargs), as_input))
    call.meta["stack_trace"] = node.meta.get("stack_trace")
    part.output(())
    Plan(Graph(SimpleNamespace(graph=part))).check(values, thoroughly=False)


@functools.lru_cache(maxsize=256)
def _stand_in(shape: tuple[Any, ...], dtype: Any, sizes: tuple[tuple[Any, int], ...]) -> Any:
    """A tensor of that shape with one element behind it, or None if the shape depends on data."""
    known: list[Any] = [size if type(size) is int else size.subs(sizes) for size in shape]
    if not all(type(size) is int or size.is_Integer for size in known):
        return None
    return torch.zeros((), dtype=dtype, device="cpu").expand(list(map(int, known)))


def _check(use: Use, indices: Any, indexed: Any) -> None:
    if not indices.numel() or not indexed.numel():
        return
    size = indexed.shape[use.dim]
    low, high = -size * use.wraps, size - 1
    operator = _operator_name(use.step.operation)
    if indices.is_cuda:
        return _core.check_device_indices(operator, use.name, indices, indexed, use.dim, low, high, use.ignored)
    view = view_of(indices)
    if not _core.first_outside(view.data, view.itemsize, view.sizes, view.strides, low, high):
        return
    bad = ((indices < low) | (indices > high)) & (indices != use.ignored)
    if bad.any():
        position = int(bad.flatten().nonzero()[0])
        found = GraphIndex(
            operator=operator,
            name=use.name,
            indices=view,
            indexed=view_of(indexed),
            dim=use.dim,
            low=low,
            high=high,
            position=position,
            value=int(indices.flatten()[position]),
            ignored=use.ignored if use.step.operation in LOSSES else None,
            others=int(bad.sum()) - 1,
            counts_from_one=indices.numel() > 2 and (int(indices.min()), int(indices.max())) == (1, size),
            made=evidence.site(_core.made_at(view.base)),
        )
        evidence.record(found)


@functools.cache  # The back end keeps the text's address.
def _operator_name(operation: str) -> str:
    renamed = {"getitem": "index", "setitem": "index_put_", "cross_entropy": "cross_entropy_loss"}
    return f"aten::{renamed.get(operation, operation)}"
