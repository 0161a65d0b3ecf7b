"""The caller's arguments, with their tensors picked out so that each can be replaced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorsan.watch import nested


def _is_strided_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def tensors_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in nested.leaves(value) if _is_strided_tensor(leaf)]


class Sample:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        named = [*zip(_parameter_names(function, len(args)), args, strict=True), *kwargs.items()]
        found = [
            (name + "".join(f"[{key!r}]" for key in keys), leaf)
            for name, value in named
            for keys, leaf in nested.leaves(value)
        ]
        # A tensor that is passed twice stays one tensor, under its first name.
        unique: dict[int, tuple[str, Any]] = {}
        for name, leaf in found:
            if _is_strided_tensor(leaf):
                unique.setdefault(id(leaf), (name, leaf))
        self.names = [name for name, _ in unique.values()]
        self.tensors = [tensor for _, tensor in unique.values()]
        self.integers = {leaf for _, leaf in found if type(leaf) is int}

    @property
    def function_name(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return "the function" if name == "<lambda>" else str(name)

    def call(self, tensors: Sequence[Any]) -> Any:
        replacements = {id(original): tensor for original, tensor in zip(self.tensors, tensors, strict=True)}
        args = [nested.substitute(value, replacements) for value in self.args]
        kwargs = {key: nested.substitute(value, replacements) for key, value in self.kwargs.items()}
        return self.function(*args, **kwargs)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Native functions often have none.
        parameters = []
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"args[{index}]" for index in range(count)]
