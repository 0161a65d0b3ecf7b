"""Runs one expression, forward and backward, and writes down what happened."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from tensorsan.explainer.kernels import launched
from tensorsan.explainer.results import Observation, Relation
from tensorsan.views.tensors import info, is_array, is_strided, regions, strided_parts
from tensorsan.watch import nested, tracing

# An expanded result can be far larger than memory. Past this size it is neither compared nor differentiated.
MOST_ELEMENTS = 1 << 27

Given = Sequence[tuple[str, Any]]


@dataclass
class Outcome:
    observation: Observation
    values: list[Any] | None = None  # A copy of the result's parts, to compare.
    gradients: dict[str, torch.Tensor] = field(default_factory=dict)  # By the name of the given tensor.


def observe(source: str, expression: Callable[[], object], given: Given, keep_values: bool) -> Outcome:
    tensors = [(name, value) for name, value in given if isinstance(value, torch.Tensor)]
    history = {(tensor.grad_fn, tensor.output_nr): name for name, tensor in reversed(tensors) if not tensor.is_leaf}
    states = [tracing.state(tensor) for _, tensor in tensors]
    on_gpu = "cuda" in source or any(tensor.is_cuda for _, tensor in tensors)
    position = tracing.graph_position()
    # Each expression draws the same numbers, and the program's own sequence goes on as if none had run.
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices), launched(on_gpu) as kernels, tracing.Trace() as trace:
        result = expression()

    parts = [part for _, part in nested.leaves(result)]
    first = next((part for part in parts if isinstance(part, torch.Tensor) or is_array(part)), None)
    outputs = [part for part in parts if isinstance(part, torch.Tensor) and part.grad_fn is not None]
    outputs += [part for part in parts if any(part is t and t.is_leaf and t.requires_grad for _, t in tensors)]
    is_tensor = isinstance(first, torch.Tensor)
    relation, base = _relation(first, given)
    observation = Observation(
        source,
        relation,
        base,
        _describe(result),
        info(first) if is_tensor and is_strided(first) else None,
        sum(operator.allocated for operator in trace.operators),
        type(first.grad_fn).__name__ if first is not None and is_tensor and first.grad_fn else None,
        trace.operators,
        requires_grad=bool(outputs),
        kernels=kernels or None,
    )
    for (name, tensor), state in zip(tensors, states, strict=True):
        if tracing.state(tensor) != state or any(p.untyped_storage() in trace.written for p in strided_parts(tensor)):
            observation.modifies.append(name)
    if on_gpu and not kernels and (observation.bytes_allocated or observation.modifies):
        observation.notes.append("torch's profiler listed no kernels; it needs a working CUPTI")
    outcome = Outcome(observation)
    if sum(part.numel() for part in parts if isinstance(part, torch.Tensor)) > MOST_ELEMENTS:
        observation.notes.append(f"the result has over {MOST_ELEMENTS:,} elements, so backward was not run")
        return outcome
    if keep_values:
        outcome.values = [_snapshot(part) for part in parts]
    _run_backward(outcome, outputs, position, tensors, history)
    return outcome


def _describe(result: Any) -> str:
    if isinstance(result, torch.Tensor):
        shape = "nested" if result.is_nested else ", ".join(map(str, result.shape))
        extras = [str(result.layout).removeprefix("torch.")] * (result.layout != torch.strided)
        extras += ["conjugated"] * result.is_conj() + [f"on {result.device}"] * (result.device.type != "cpu")
        return " ".join([f"{str(result.dtype).removeprefix('torch.')}[{shape}]", *extras])
    if is_array(result):
        return f"NumPy {result.dtype}[{', '.join(map(str, result.shape))}]"
    if isinstance(result, tuple | list) and result:
        kind = "tuple" if isinstance(result, tuple) else "list"
        return f"{kind} of {len(result)}, first {_describe(result[0])}"
    return "None" if result is None else type(result).__name__


def _relation(result: Any, given: Given) -> tuple[Relation, str | None]:
    if result is None:
        return "copy", None
    for name, value in given:
        if value is result:
            return "same", name
    if isinstance(result, torch.Tensor):
        result = next(strided_parts(result), result)  # A sparse or jagged copy may still share its indices.
    storages, places = _storages(result), list(regions(result))
    for name, value in given:
        # An empty view has no byte in common with its base, and one made through NumPy has another storage.
        theirs = regions(value, whole_storage=True)
        if storages & _storages(value) or any(s == t and a.meets(b) for t, b in theirs for s, a in places):
            return "view", name
    return "copy", None


def _storages(value: object) -> set[torch.UntypedStorage]:
    return {part.untyped_storage() for part in strided_parts(value)} if isinstance(value, torch.Tensor) else set()


def _snapshot(part: Any) -> Any:
    if isinstance(part, torch.Tensor):
        return part.detach().clone()
    return part.copy() if is_array(part) else part


def _run_backward(
    outcome: Outcome, outputs: list[torch.Tensor], position: int, tensors: Given, history: dict[tracing.Edge, str]
) -> None:
    """`autograd.grad` accumulates nothing, and stops at the given tensors rather than go on into their history."""
    if not outputs:
        return
    leaves = {id(tensor): name for name, tensor in reversed(tensors)}
    inputs: list[tuple[str | None, Any]] = [(leaves.get(id(output)), output) for output in outputs if output.is_leaf]
    for node, number in tracing.graph_inputs(outputs, position):
        name = leaves.get(id(node.variable)) if hasattr(node, "variable") else history.get((node, number))
        inputs.append((name, GradientEdge(node, number)))
    retained = [(tensor, tensor.grad) for _, tensor in tensors if tensor.retains_grad]
    observation = outcome.observation
    try:
        for tensor, _ in retained:
            tensor.grad = None
        generator = torch.Generator().manual_seed(0)
        weights = [_weight(output, generator) for output in outputs]
        with (
            torch.autograd.set_multithreading_enabled(False),
            launched(any(output.is_cuda for output in outputs)) as kernels,
            tracing.Trace() as trace,
        ):
            targets = [target for _, target in inputs]
            gradients = torch.autograd.grad(outputs, targets, weights, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        observation.notes.append(f"backward fails: {str(error).strip().splitlines()[0]}")
        return
    finally:
        for tensor, gradient in retained:
            tensor.grad = gradient
    observation.backward_calls, observation.backward_kernels = trace.operators, kernels or None
    pairs = zip(inputs, gradients, strict=True)
    outcome.gradients = {name: gradient for (name, _), gradient in pairs if name and gradient is not None}


def _weight(output: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """The gradient that flows in. Ones would hide a backward that sends it to the wrong elements."""
    if not is_strided(output):
        return output.detach()
    weight = torch.rand(output.shape, generator=generator, dtype=torch.float32, device="cpu") + 0.5
    return weight.to(output.device, output.dtype)
