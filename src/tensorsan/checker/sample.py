"""The caller's arguments, with their tensors and integers picked out so that each can be replaced."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorsan.watch import nested

ORDINARY_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INDEX_DTYPES = (torch.int64, torch.int32)
HUGE = 1e30  # A float beyond it may stand for infinity.


def is_dense_tensor(value: Any) -> bool:
    """Whether its elements lie in a storage of its own, where its strides say."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested or value.is_quantized:
        return False
    return type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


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
            if is_dense_tensor(leaf):
                unique.setdefault(id(leaf), (name, leaf))
        self.names = [name for name, _ in unique.values()]
        self.tensors = [tensor for _, tensor in unique.values()]
        self.integer_names = [name for name, leaf in found if type(leaf) is int]
        self.integers = tuple(leaf for _, leaf in found if type(leaf) is int)
        self.indices = [i for i, tensor in enumerate(self.tensors) if tensor.dtype in INDEX_DTYPES]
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
        return [tensor.detach().cpu() for tensor in self.tensors]

    @functools.cached_property
    def constants(self) -> tuple[int, ...]:
        """The tensors that repeat one float. Zeros are left for use as outputs."""
        floats = [(i, each) for i, each in enumerate(self.values) if each.dtype in ORDINARY_FLOATS and each.numel() > 1]
        return tuple(i for i, each in floats if each.min() == each.max() and 0 < abs(each.max().item()) < HUGE)

    @functools.cached_property
    def held(self) -> list[Any]:
        """What comes with the function, or lies in an argument that is not copied."""
        leaves = (leaf for _, leaf in nested.leaves([self.args, self.kwargs]))
        others = [leaf for leaf in leaves if not is_dense_tensor(leaf) and type(leaf) is not int]
        return [leaf for _, leaf in nested.leaves([others, *map(_held_by, [self.function, *others])])]

    @functools.cached_property
    def held_sizes(self) -> set[int]:
        """The sizes that cannot be changed along with the arguments."""
        shapes = [leaf.shape for leaf in self.held if _has_shape(leaf)]
        sizes = {int(leaf) for leaf in self.held if isinstance(leaf, numbers.Integral)}
        return sizes.union(*shapes, map(math.prod, shapes))

    def call(self, function: Callable[..., Any], tensors: Sequence[Any], integers: Sequence[int]) -> Any:
        replacements = {id(original): tensor for original, tensor in zip(self.tensors, tensors, strict=True)}
        remaining = iter(integers)  # Equal integers may be one object, so they go by their order.

        def replace(leaf: Any) -> Any:
            return next(remaining) if type(leaf) is int else replacements.get(id(leaf), leaf)

        args = [nested.map_leaves(replace, value) for value in self.args]
        kwargs = {key: nested.map_leaves(replace, value) for key, value in self.kwargs.items()}
        return function(*args, **kwargs)


def _has_shape(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_nested
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _arrays_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in nested.leaves(value) if _has_shape(leaf)]


def _held_by(function: Any) -> list[Any]:
    """The tensors and arrays that a function or an object can reach, and what a lambda or a partial fills in."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_held_by(function.func)]
    if isinstance(function, torch.nn.Module):
        return [*function.parameters(), *function.buffers(), *_arrays_in(vars(function))]
    if inspect.ismethod(function):
        return _held_by(function.__self__)
    if not inspect.isfunction(function):
        return _arrays_in(getattr(function, "__dict__", None))
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            values.append(cell.cell_contents)
    modules = [_held_by(value) for value in values if isinstance(value, torch.nn.Module)]
    if function.__name__ == "<lambda>":
        return [modules, values, function.__code__.co_consts, function.__defaults__]
    return [modules, _arrays_in(values)]


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Native functions often have none.
        parameters = []
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"args[{index}]" for index in range(count)]
