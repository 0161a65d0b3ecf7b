"""The caller's arguments, with their tensors and integers picked out so that each can be replaced."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorsan.watch import nested

ORDINARY_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _is_strided_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def tensors_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in nested.leaves(value) if _is_strided_tensor(leaf)]


class Sample:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        reference: Callable[..., Any] | None = None,
    ) -> None:
        self.function, self.args, self.kwargs, self.reference = function, args, kwargs, reference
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
        self.integer_names = [name for name, leaf in found if type(leaf) is int]
        self.integers = tuple(leaf for _, leaf in found if type(leaf) is int)
        self.indices = [i for i, tensor in enumerate(self.tensors) if tensor.dtype in (torch.int32, torch.int64)]
        self.is_on_gpu = any(tensor.is_cuda for tensor in self.tensors)
        self.asks_for_gradients = any(tensor.requires_grad for tensor in self.tensors)

    @property
    def function_name(self) -> str:
        function = self.function.func if isinstance(self.function, functools.partial) else self.function
        # What `torch.library.custom_op` returns has only the second.
        name = getattr(function, "__name__", None) or getattr(function, "_qualname", type(function).__name__)
        if name == "apply" and isinstance(owner := getattr(function, "__self__", None), type):
            return owner.__name__
        return "the function" if name == "<lambda>" else str(name)

    @functools.cached_property
    def values(self) -> list[Any]:
        """What each attempt starts from. They are on the CPU, which can still read them after a fault on the GPU."""
        return [_varied(tensor.detach().cpu()) for tensor in self.tensors]

    @functools.cached_property
    def held_sizes(self) -> set[int]:
        """The sizes that come with the function, and so cannot be changed along with its arguments."""
        sizes: set[int] = set()
        for _, leaf in nested.leaves(_held_by(self.function)):
            if _is_strided_tensor(leaf):
                sizes |= {*leaf.shape, leaf.numel()}
            elif type(leaf) is int:
                sizes.add(leaf)
        return sizes

    def call(self, function: Callable[..., Any], tensors: Sequence[Any], integers: Sequence[int]) -> Any:
        replacements = {id(original): tensor for original, tensor in zip(self.tensors, tensors, strict=True)}
        remaining = iter(integers)  # Equal integers may be one object, so they go by their order.

        def replace(leaf: Any) -> Any:
            return next(remaining) if type(leaf) is int else replacements.get(id(leaf), leaf)

        args = [nested.map_leaves(replace, value) for value in self.args]
        kwargs = {key: nested.map_leaves(replace, value) for key, value in self.kwargs.items()}
        return function(*args, **kwargs)


def _varied(tensor: Any) -> Any:
    """A constant looks the same in every layout, so it would hide a mix-up. Zeros are left for use as outputs."""
    if tensor.dtype not in ORDINARY_FLOATS or tensor.numel() < 2 or not bool((tensor == tensor.flatten()[0]).all()):
        return tensor
    ramp = torch.linspace(0.5, 1, tensor.numel(), device=tensor.device).view(tensor.shape)
    return (tensor * ramp).to(tensor.dtype)


def _held_by(function: Any) -> list[Any]:
    """The tensors that a function can reach, and the arguments that a lambda or a partial fills in."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_held_by(function.func)]
    if isinstance(function, torch.nn.Module):
        return [*function.parameters(), *function.buffers(), *tensors_in(vars(function))]
    if inspect.ismethod(function):
        return _held_by(function.__self__)
    if not inspect.isfunction(function):
        return tensors_in(getattr(function, "__dict__", None))
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            values.append(cell.cell_contents)
    modules = [_held_by(value) for value in values if isinstance(value, torch.nn.Module)]
    if function.__name__ == "<lambda>":
        return [modules, values, function.__code__.co_consts, function.__defaults__]
    return [modules, tensors_in(values)]


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Native functions often have none.
        parameters = []
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"args[{index}]" for index in range(count)]
