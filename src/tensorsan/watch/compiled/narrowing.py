"""Finds the first step at which a graph goes wrong, by compiling shorter and shorter parts of it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tensorsan.watch.compiled import judging
from tensorsan.watch.compiled.graph import Graph, Step
from tensorsan.watch.compiled.parts import module_up_to
from tensorsan.watch.compiled.snapshot import Snapshot
from tensorsan.watch.compiled.tensors import is_plain, view_of
from tensorsan.watch.muting import watched

MAX_SECONDS = 180


def first_wrong_step(graph: Graph, backend: Callable[..., Any], snapshot: Snapshot, of_gradients: bool) -> Step | None:
    """None if the fault does not show in a graph that is compiled anew, as when it needs dynamic sizes."""
    deadline = time.monotonic() + MAX_SECONDS
    candidates = [step for step in graph.steps if step.is_call and (step.shape is not None or step.writes)]
    good, bad = -1, len(candidates) - 1
    try:
        if not candidates or not _differs(graph, candidates[bad], backend, snapshot, of_gradients):
            return None
        while bad - good > 1:
            if time.monotonic() > deadline:
                return None
            middle = (good + bad) // 2
            if _differs(graph, candidates[middle], backend, snapshot, of_gradients):
                bad = middle
            else:
                good = middle
    except Exception:  # A part may end inside a context, which the back end refuses.
        return None
    return candidates[bad]


def _differs(graph: Graph, last: Step, backend: Callable[..., Any], snapshot: Snapshot, of_gradients: bool) -> bool:
    with warnings.catch_warnings(), snapshot.modes.restored():
        warnings.simplefilter("ignore")
        inputs, sources = snapshot.copies()
        module = module_up_to(graph, last, inputs)
        part = Graph(module)
        compiled = backend(module, snapshot.copies()[0])
        with watched():  # The kernels are suspect, and run in the program's own process.
            results = graph.call_at(last, compiled, *inputs)
    if any(is_plain(each) and not view_of(each).fits for each in results):
        return True
    if not of_gradients:
        return judging.Judge(part, snapshot).judge(judging.values_of(results, inputs)).mismatch is not None
    cotangents = {place: _varied(each) for place, each in enumerate(results) if each.requires_grad}
    with watched():
        gradients = graph.call_at(last, judging.gradients_of, results, sources, cotangents)
    return judging.Judge(part, snapshot, cotangents).judge(gradients).mismatch is not None


def _varied(like: Any) -> Any:
    generator = torch.Generator(like.device).manual_seed(0)
    return torch.randn(like.shape, generator=generator, device=like.device).to(like.dtype)
