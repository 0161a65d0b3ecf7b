"""What the checks of graphs need to know about a strided tensor."""

from __future__ import annotations

from typing import Any

import torch

from tensorsan.geometry import View


def is_plain(value: object) -> bool:
    """Whether it is a tensor with one storage, sizes and strides, and no more to it."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    tensor: Any = value
    is_special = tensor.is_nested or tensor.is_quantized or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return bool(tensor.layout is torch.strided and not is_special and (tensor.is_cpu or tensor.is_cuda))


def storage_key(tensor: Any) -> int:
    """The same for all views of one storage. A fake tensor has one too."""
    return int(tensor.untyped_storage()._cdata)


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def view_of(tensor: Any) -> View:
    size, storage = tensor.element_size(), tensor.untyped_storage()
    strides = tuple(stride * size for stride in tensor.stride())
    dtype = dtype_name(tensor)
    return View(tensor.data_ptr(), storage.data_ptr(), storage.nbytes(), dtype, size, tuple(tensor.shape), strides)


def gpu_of(tensor: Any) -> int | None:
    return int(tensor.device.index) if tensor.is_cuda else None


def wide(dtype: Any) -> Any:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def widened(tensor: Any) -> Any:
    return tensor.to(wide(tensor.dtype))
