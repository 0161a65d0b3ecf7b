"""Inspects the steps of backward that extensions wrote in C++, which autograd calls by no route that the core sees."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from tensorsan.events import Route
from tensorsan.watch import _core
from tensorsan.watch.foreign_call import ForeignCall, operands_in
from tensorsan.watch.replay import schedule

PREFIX = "torch::autograd::CppNode<"
MAX_NODES = 100_000
FIRST_STEPS = 4  # Of each function in one graph.


def on_backward(roots: Iterable[Any]) -> None:
    """Called before a backward pass, if a foreign call has been inspected since the last."""
    pending: list[Any] = [getattr(root, "grad_fn", None) or getattr(root, "node", None) for root in roots]
    seen: set[Any] = {None}
    hooked: list[str] = []
    while pending and len(seen) < MAX_NODES:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
        if type(node).__name__ == "CppFunction" and (name := node.name()).startswith(PREFIX):
            hooked.append(name)
            if hooked.count(name) <= FIRST_STEPS:
                node.register_prehook(_before_step)


def _before_step(gradients: tuple[Any, ...]) -> None:
    for gradient in gradients:
        if type(gradient) is torch.Tensor and gradient.is_cuda and _is_strided(gradient):
            gradient.data_ptr()  # Tells the CUDA back end which view this address stands for in a launch.
    _core.inspect(on_backward_step, gradients)


def _is_strided(tensor: Any) -> bool:
    return bool(tensor.layout == torch.strided and not tensor.is_nested)


def on_backward_step(gradients: tuple[Any, ...], others_busy: bool) -> None:
    node = torch._C._current_autograd_node()
    operands = [
        dataclasses.replace(operand, position=position)
        for position, gradient in enumerate(gradients)
        for operand in operands_in(gradient)
    ]
    if node is not None and not any(operand.is_broken for operand in operands):
        title = f"the backward of {node.name().removeprefix(PREFIX).removesuffix('>').rpartition('::')[2]}"
        schedule.consider(ForeignCall(Route.EXTENSION, operands, node, gradients, title=title), False, others_busy)
