"""The caller's arguments, with their tensors picked out so that each can be replaced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

MAX_DEPTH = 8


def leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Everything inside lists, tuples and dicts, each with the expression that reaches it."""
    if not isinstance(value, (list, tuple, dict)) or depth == MAX_DEPTH:
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, f"{name}[{key!r}]", depth + 1)


def tensors_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value, "") if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]


def _replaced(value: Any, replacements: dict[int, Any], depth: int = 0) -> Any:
    if not isinstance(value, (list, tuple, dict)) or depth == MAX_DEPTH or not tensors_in(value):
        return replacements.get(id(value), value)
    if isinstance(value, dict):
        return {key: _replaced(item, replacements, depth + 1) for key, item in value.items()}
    items = [_replaced(item, replacements, depth + 1) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


class Sample:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        named = [*zip(_parameter_names(function, len(args)), args, strict=True), *kwargs.items()]
        found = [leaf for name, value in named for leaf in leaves(value, name)]
        # A tensor that is passed twice stays one tensor.
        unique = {id(leaf): (name, leaf) for name, leaf in reversed(found) if tensors_in(leaf)}
        order = [id(leaf) for _, leaf in found]
        pairs = sorted(unique.values(), key=lambda pair: order.index(id(pair[1])))
        self.names = [name for name, _ in pairs]
        self.tensors = [tensor for _, tensor in pairs]
        self.integers = {leaf for _, leaf in found if type(leaf) is int}

    @property
    def function_name(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return "the function" if name == "<lambda>" else str(name)

    def call(self, tensors: Sequence[Any]) -> Any:
        replacements = {id(original): tensor for original, tensor in zip(self.tensors, tensors, strict=True)}
        return self.function(*_replaced(self.args, replacements), **_replaced(self.kwargs, replacements))


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Native functions often have none.
        parameters = []
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"args[{index}]" for index in range(count)]
