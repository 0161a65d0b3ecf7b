"""Turns tensors and NumPy arrays into the plain descriptions that `geometry` and `picture` work on."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import torch

from tensorsan.finding import TensorInfo
from tensorsan.geometry import Region

# On these a storage's address is a real one, so different storages can be compared. Elsewhere it may be a handle.
_ADDRESSED = ("cpu", "cuda", "xpu")


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), numpy.ndarray | numpy.generic)


def is_strided(tensor: torch.Tensor) -> bool:
    """Whether the tensor is one view of one storage, unlike a sparse, nested or distributed one."""
    return tensor.layout == torch.strided and not tensor.is_nested and not hasattr(tensor, "__tensor_flatten__")


def require_strided(value: object, function: str) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{function}() takes tensors, not {type(value).__name__}")
    if not is_strided(value):
        what = "nested" if value.is_nested else type(value).__name__ if value.layout == torch.strided else value.layout
        raise TypeError(f"{function}() takes ordinary strided tensors, not {what} ones")


def info(tensor: torch.Tensor) -> TensorInfo:
    return TensorInfo(
        str(tensor.dtype).removeprefix("torch."),
        tensor.element_size(),
        tuple(tensor.shape),
        tuple(tensor.stride()),
        tensor.storage_offset(),
        tensor.untyped_storage().nbytes(),
        str(tensor.device),
    )


def strided_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The ordinary tensors that hold a tensor's data: its values first, then any indices."""
    if is_strided(tensor):
        yield tensor
        return
    if hasattr(tensor, "__tensor_flatten__"):
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    elif tensor.is_nested:
        parts = list(tensor.detach().unbind())
    elif tensor.layout == torch.sparse_coo:
        parts = [tensor._values(), tensor._indices()]  # The documented way to read one that is not coalesced.
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        parts = [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
    else:
        parts = []  # Opaque, as oneDNN's are.
    for part in parts:
        if isinstance(part, torch.Tensor):
            yield from strided_parts(part)


def regions(value: Any, whole_storage: bool = False) -> Iterator[tuple[Hashable, Region]]:
    """Where the data lies. Regions can meet only if their first items, the address spaces, are equal."""
    if not isinstance(value, torch.Tensor):
        yield "cpu", Region(value.__array_interface__["data"][0], value.itemsize, value.shape, value.strides)
        return
    for tensor in strided_parts(value):
        storage = tensor.untyped_storage()
        region = Region(0, storage.nbytes()) if whole_storage else Region.of(info(tensor))
        if storage.device.type in _ADDRESSED and storage.nbytes():
            yield str(storage.device), replace(region, start=region.start + storage.data_ptr())
        elif storage.nbytes():
            yield storage, region
