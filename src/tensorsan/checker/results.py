"""What a call has produced, as plain values that outlive its process."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tensorsan.checker.layouts import DENSE
from tensorsan.checker.sample import is_dense_tensor
from tensorsan.watch import nested


def leaves(result: Any) -> dict[str, Any]:
    """Each part of a result, by a label such as "[0]"."""
    found = nested.leaves(result, _fields)
    return {"".join(f"[{key!r}]" for key in keys): leaf for keys, leaf in found if leaf is not None}


def _fields(value: Any) -> nested.Items | None:
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return vars(value).items() if isinstance(value, types.SimpleNamespace) else nested.items(value)


def has_values(value: Any) -> bool:
    return is_dense_tensor(value) and not value.is_meta


def kept(value: Any) -> Any:
    """A dense copy on the CPU, a number, or else None. A subclass might not survive pickling."""
    if isinstance(value, torch.Tensor):
        value = value.int_repr() if value.is_quantized else value
        return DENSE.apply(value.as_subclass(torch.Tensor).detach().cpu()) if has_values(value) else None
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufc":
        return torch.tensor(value.copy()) if value.shape else value.item()
    kind: Any = next((kind for kind in (bool, int, float, complex) if isinstance(value, kind)), None)
    return kind and kind(value)


def bits(tensor: Any) -> Any:
    """Its bytes, with a row for each element."""
    flat = tensor.resolve_conj().resolve_neg().reshape(-1)
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).view(len(flat), tensor.element_size())


def untouched(before: Any, after: Any) -> Any:
    """A mask of the elements that have kept their bits."""
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return torch.zeros(1, dtype=torch.bool, device="cpu")
    return (bits(before) == bits(after)).all(1)


def has_own_backward(outputs: Iterable[Any], starts: Iterable[Any]) -> bool:
    """Whether the graph back to the nodes `starts` has a custom `Function`, in Python or in C++."""
    seen, waiting = {None, *starts}, [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name():
                return True
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False
