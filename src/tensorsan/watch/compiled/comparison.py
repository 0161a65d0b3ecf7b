"""`--compare-eager` for one call of a compiled graph, and for the backward pass that may follow it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorsan.events import Mismatch, Role
from tensorsan.watch import _core, evidence, start
from tensorsan.watch.compiled import judging, narrowing, replay, settings
from tensorsan.watch.compiled.graph import Graph, Step
from tensorsan.watch.compiled.snapshot import Snapshot
from tensorsan.watch.compiled.tensors import is_plain
from tensorsan.watch.replay.sandbox import Inconclusive

CHECKS = "the comparison with eager mode"
MAX_SECONDS = 600.0
# Steps that reach beyond their tensors, and so must not run again in the program's own process.
_HAS_EFFECTS = re.compile(r"c10d|distributed|symm_mem|fsdp|stream|event|print|effects|torchbind|hook")


def _has_effects(step: Step) -> bool:
    return step.is_call and (
        step.is_foreign or bool(_HAS_EFFECTS.search(f"{step.target} {getattr(step.target, '__module__', '')}"))
    )


def _obstacle(graph: Graph, inputs: Sequence[Any]) -> str | None:
    if any(
        isinstance(each, torch.Tensor) and (not is_plain(each) or each.is_conj() or each.is_neg()) for each in inputs
    ):
        return "it is given a tensor that is not plain, such as a subclass or a sparse one"
    if any(step.op == "call_module" or isinstance(step.target, torch.nn.Parameter) for step in graph.all_steps):
        return "it holds modules of the program, which cannot be copied"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph was being captured"
    if torch.cuda.is_initialized() and any(map(_has_effects, graph.all_steps)):
        return "it has custom operators or side effects, and a process that uses CUDA cannot be copied safely"
    return None


class Comparison:
    @classmethod
    def of(
        cls, graph: Graph, backend: Callable[..., Any], inputs: Sequence[Any], on_mismatch: Callable[[], None]
    ) -> Comparison | None:
        """Before the call."""
        try:
            if not (reason := _obstacle(graph, inputs)):
                return cls(graph, backend, inputs, on_mismatch)
        except torch.OutOfMemoryError:
            reason = "there was no memory for a copy of its inputs"
        graph.skip(CHECKS, reason)
        return None

    def __init__(
        self, graph: Graph, backend: Callable[..., Any], inputs: Sequence[Any], on_mismatch: Callable[[], None]
    ) -> None:
        self._graph, self._backend, self._on_mismatch = graph, backend, on_mismatch
        self._snapshot = Snapshot(inputs)

    def finish(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        if not self._compare(judging.values_of(results, inputs), None):
            self._follow_backward(inputs, results)

    def _follow_backward(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """AOTAutograd makes one node of the whole graph, which gets all the cotangents and returns the gradients."""
        ends = {place: each for place, each in enumerate(results) if is_plain(each) and each.grad_fn}
        bases = [each._base if each._base is not None and each._base.grad_fn else each for each in ends.values()]
        given = {each.grad_fn for each in inputs if is_plain(each)}
        nodes = (each.grad_fn for each in (*ends.values(), *bases))
        node = next((each for each in nodes if each.name() == "CompiledFunctionBackward" and each not in given), None)
        if not node:
            return
        if torch._dynamo.config.compiled_autograd or torch._dynamo.compiled_autograd.compiled_autograd_enabled:
            return self._graph.skip(f"{CHECKS} of gradients", "compiled autograd would trace it")
        outputs = {place: _output_of(end, node) for place, end in ends.items()}
        edges = {
            torch.autograd.graph.get_gradient_edge(each)[:2]: place
            for place, each in enumerate(inputs)
            if is_plain(each) and each.requires_grad
        }
        # The hook holds neither the node nor its tensors, which would then never be freed.
        places = [edges.get(edge) for edge in node.next_functions]
        handler = functools.partial(self._on_backward, outputs, places)
        node.register_hook(lambda *gradients: _core.inspect(handler, gradients))

    def _on_backward(
        self, outputs: dict[int, Any], places: list[int | None], given: tuple[Any, Any], others_busy: bool
    ) -> None:
        gradients, received = given
        cotangents, known = {}, set()
        for place, output in outputs.items():
            if (
                output
                and output[0] not in known
                and received[output[0]] is not None
                and received[output[0]].shape.numel() == output[1].numel()
            ):
                known.add(output[0])
                cotangents[place] = received[output[0]].detach().reshape(output[1])
        if any(each is not None and number not in known and each.any() for number, each in enumerate(received)):
            return self._graph.skip(f"{CHECKS} of gradients", "they pass through views or changed inputs")
        compiled: judging.Values = {}
        for source, gradient in zip(places, gradients, strict=True):
            if source is not None and is_plain(gradient):
                earlier = compiled.get((Role.GRADIENT, source))
                compiled[Role.GRADIENT, source] = gradient.detach() if earlier is None else earlier + gradient.detach()
        self._compare(compiled, cotangents)

    def _compare(self, compiled: judging.Values, cotangents: dict[int, Any] | None) -> bool:
        """Returns whether there is a mismatch."""
        work = functools.partial(judging.Judge(self._graph, self._snapshot, cotangents).judge, compiled)
        try:
            verdict = _in_process(work) if torch.cuda.is_initialized() else _in_sandbox(work, list(compiled.values()))
        except Exception as error:
            self._graph.skip(CHECKS, error.why if isinstance(error, Inconclusive) else f"in eager mode, {error!s:.200}")
            return False
        if verdict.by_chance:
            self._graph.skip(
                f"{CHECKS} of some values", "they depend on random numbers, or on an order that is left open"
            )
        if verdict.key and verdict.mismatch:
            self._on_mismatch()
            self._report(verdict.key, verdict.mismatch, verdict.writers)
        return verdict.mismatch is not None

    def _report(self, key: judging.Key, mismatch: Mismatch, writers: dict[int, int]) -> None:
        graph, (role, place) = self._graph, key
        if role is Role.RESULT:
            culprit = named = graph.outputs[place] or graph.steps[-2]
        else:
            named = graph.inputs[place]
            culprit = graph.steps[writers.get(place) or min(named.users, default=-2)]
        if not start.options().skips_narrowing and not any(map(_has_effects, graph.all_steps)):
            search = functools.partial(
                narrowing.first_wrong_step, graph, self._backend, self._snapshot, role is Role.GRADIENT
            )
            if first := _in_process(search):
                culprit, mismatch.operation = first, first.operation
        mismatch.name = named.title
        mismatch.backend = settings.backend_name(self._backend)
        graph.call_at(culprit, evidence.record, mismatch)


def _output_of(end: Any, node: Any) -> tuple[int, Any] | None:
    """Which of the node's outputs a result is, and the result's shape. A whole contiguous view of one will do."""
    if end.grad_fn is node:
        return end.output_nr, end.shape
    base = end._base
    is_whole = (
        base is not None
        and base.grad_fn is node
        and base.is_contiguous()
        and end.is_contiguous()
        and base.numel() == end.numel()
    )
    return (base.output_nr, end.shape) if is_whole else None


def _in_sandbox(work: Callable[[], judging.Verdict], tensors: Sequence[Any]) -> judging.Verdict:
    outcome = replay.in_sandbox(work, tensors, MAX_SECONDS)
    if outcome.failure:
        raise RuntimeError(outcome.failure)
    verdict: judging.Verdict = outcome.value
    return verdict


def _in_process(work: Callable[[], Any]) -> Any:
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), torch.set_grad_enabled(torch.is_grad_enabled()):
        return work()
