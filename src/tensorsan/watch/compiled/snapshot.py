"""A copy of a call's inputs, from which the call can be made again any number of times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tensorsan.watch.compiled.graph import Modes
from tensorsan.watch.compiled.tensors import storage_key, wide


class Layout(NamedTuple):
    storage: int
    dtype: Any
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    requires_grad: bool
    is_leaf: bool


class Snapshot:
    """Inputs that share a storage share one in each copy too."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.modes = Modes()
        self.storages: dict[int, Any] = {}  # As tensors of bytes.
        self.inputs = [self._take(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        self._sharers = Counter(each.storage for each in self.inputs if isinstance(each, Layout))

    def _take(self, tensor: Any) -> Layout:
        key = storage_key(tensor)
        if key not in self.storages:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            self.storages[key] = whole.clone()
        geometry = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return Layout(key, tensor.dtype, *geometry, tensor.requires_grad, tensor.is_leaf)

    def copies(self, precise: bool = False) -> tuple[list[Any], list[Any]]:
        """The inputs, and for each the tensor whose gradient is the input's. `precise` makes floats 64 bits wide."""
        storages: dict[int, Any] = {}
        inputs, sources = [], []
        for layout in self.inputs:
            source = self._copy(layout, storages, precise) if isinstance(layout, Layout) else layout
            sources.append(source)
            # A leaf that needs a gradient cannot be changed in place, but the program's tensor was none.
            is_inner = isinstance(layout, Layout) and not layout.is_leaf and self._sharers[layout.storage] == 1
            inputs.append(_Inner.apply(source) if is_inner else source)
        return inputs, sources

    def _copy(self, layout: Layout, storages: dict[int, Any], precise: bool) -> Any:
        dtype = wide(layout.dtype) if precise else layout.dtype
        if layout.storage not in storages:
            data = self.storages[layout.storage]
            elements = data[: len(data) // layout.dtype.itemsize * layout.dtype.itemsize].view(layout.dtype)
            storages[layout.storage] = elements.to(dtype, copy=True) if precise else data.clone()
        storage = storages[layout.storage]
        if precise and storage.dtype != dtype:
            raise TypeError("a storage is used with two dtypes")
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        tensor.set_(storage.untyped_storage(), layout.offset, layout.sizes, layout.strides)
        return tensor.requires_grad_(layout.requires_grad)


class _Inner(torch.autograd.Function):  # type: ignore[misc]
    """The same memory as a tensor that is no leaf and no view."""

    @staticmethod
    def forward(context: Any, leaf: Any) -> Any:
        return leaf.new_empty(0).set_(leaf.untyped_storage(), leaf.storage_offset(), leaf.shape, leaf.stride())

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient
