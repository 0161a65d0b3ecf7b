"""Holds each custom operator's results against those of its fake implementation, which is all that a compiler knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorsan.events import Aspect, Site, WrongFake
from tensorsan.watch import evidence
from tensorsan.watch.compiled.tensors import dtype_name, storage_key, view_of
from tensorsan.watch.torch.operator_facts import TORCH_NAMESPACES

Difference = tuple[Aspect, str, str]  # With the real and the fake one.


class BesideFakes(TorchDispatchMode):  # type: ignore[misc]
    """Only for a sandbox, since a fake implementation is the program's own code."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema") or func.namespace in TORCH_NAMESPACES:
            return func(*args, **kwargs)
        with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False) as mode:
            fake_args, fake_kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
            fake = func(*fake_args, **fake_kwargs)
        real = func(*args, **kwargs)
        _compare(func, _tensors((args, kwargs)), _tensors(real), _tensors((fake_args, fake_kwargs)), _tensors(fake))
        return real


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _compare(operator: Any, given: list[Any], real: list[Any], fake_given: list[Any], fake: list[Any]) -> None:
    if len(real) != len(fake):
        return _report(operator, (Aspect.COUNT, str(len(real)), str(len(fake))), None, None)
    for place, (own, told) in enumerate(zip(real, fake, strict=True)):
        difference = _difference(own, told)
        if not difference and own.layout is torch.strided and own.numel():
            aliases = _alias(own, given, real[:place]), _alias(told, fake_given, fake[:place])
            difference = (Aspect.ALIASING, *aliases) if aliases[0] != aliases[1] else None
        if difference:
            return _report(operator, difference, place if len(real) > 1 else None, own)
    return None


def _difference(real: Any, fake: Any) -> Difference | None:
    """A fake size or stride that is no int depends on the data."""
    if real.dtype != fake.dtype:
        return Aspect.DTYPE, dtype_name(real), dtype_name(fake)
    if real.device.type != fake.device.type:
        return Aspect.DEVICE, real.device.type, fake.device.type
    if real.ndim != fake.ndim or any(type(b) is int and a != b for a, b in zip(real.shape, fake.shape, strict=True)):
        return Aspect.SIZES, str(list(real.shape)), str(list(fake.shape))
    if real.layout is not torch.strided or not real.numel():
        return None
    strides = zip(real.shape, real.stride(), fake.stride(), strict=True)
    if any(size > 1 and type(b) is int and a != b for size, a, b in strides):
        return Aspect.STRIDES, str(list(real.stride())), str(list(fake.stride()))
    return None


def _alias(result: Any, arguments: list[Any], earlier: list[Any]) -> str:
    for words, tensors in (("an argument's memory", arguments), ("another result's memory", earlier)):
        if any(each.layout is torch.strided and storage_key(each) == storage_key(result) for each in tensors):
            return words
    return "memory of its own"


def _report(operator: Any, difference: Difference, place: int | None, tensor: Any) -> None:
    aspect, real, fake = difference
    view = view_of(tensor) if tensor is not None and tensor.layout is torch.strided else None
    found = WrongFake(unproved=True, aspect=aspect, result=place, real=real, fake=fake, view=view)
    found.title, found.defined = operator.name(), _definition(operator.name())
    evidence.record(found)


def _definition(name: str) -> Site | None:
    kernel = torch._library.simple_registry.singleton.find(name).fake_impl.kernel
    function = getattr(torch._library.custom_ops.OPDEFS.get(name), "_abstract_fn", None) or (kernel and kernel.func)
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    line = code.co_firstlineno if code else 0
    return code and Site(file=code.co_filename, function=code.co_name, position=[line, -1, line, -1])
