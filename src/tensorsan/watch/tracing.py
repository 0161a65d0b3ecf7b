"""Lists the operators that a piece of code runs, for `explain`, and finds where its autograd graph begins."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tensorsan.views.tensors import strided_parts

Edge = tuple[Any, int]  # An autograd node, and which of its outputs.


@dataclass(frozen=True)
class Operator:
    name: str  # Such as "aten.index_put.default".
    flags: tuple[str, ...]  # Its boolean arguments that are true, such as "accumulate".
    allocated: int  # Bytes of the storages that it returned and was not given.
    synchronizes: bool  # The host waited for a GPU.


class Trace(TorchDispatchMode):  # type: ignore[misc]
    """Inside `with Trace() as trace`, this thread's operators go to `trace.operators`."""

    supports_higher_order_operators = True  # Such as torch.cond, which is listed as one operator.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise torch.compile gives up on any function that it meets here, for good.

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[Operator] = []
        self.written: list[torch.UntypedStorage] = []

    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            result = func(*args, **kwargs)
            self.operators.append(Operator(str(func), (), sum(_storages(result).values()), False))
            return result
        parameters = func._schema.arguments
        given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
        before = _storages(given)
        on_gpu = any(storage.device.type == "cuda" for storage in before) or "cuda" in str(given.get("device"))
        if func is torch.ops.aten.lift_fresh.default:
            # A constant, such as the list in `a[[0, 2]]`, is built outside the dispatcher and enters it here.
            # So does memory borrowed from NumPy, which cannot be resized.
            before = {storage: size for storage, size in before.items() if not storage.resizable()}
        with _watch_for_waits(on_gpu) as waits:
            result = func(*args, **kwargs)
        for parameter in parameters:
            if parameter.alias_info and parameter.alias_info.is_write:
                self.written += _storages(given.get(parameter.name))
        self.operators.append(
            Operator(
                str(func),
                tuple(p.name for p in parameters if given.get(p.name) is True and "bool" in str(p.type)),
                sum(size for storage, size in _storages(result).items() if before.get(storage) != size),
                bool(waits) or (on_gpu and (_needs_values(func, given) or _blocks_on_a_copy(func, given, result))),
            )
        )
        return result


def _storages(tree: object) -> dict[torch.UntypedStorage, int]:
    tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
    storages = (part.untyped_storage() for tensor in tensors for part in strided_parts(tensor))
    return {storage: storage.nbytes() for storage in storages}


@contextlib.contextmanager
def _watch_for_waits(on_gpu: bool) -> Iterator[list[warnings.WarningMessage]]:
    """Collects the warnings that torch can give each time that it waits for a stream."""
    waits: list[warnings.WarningMessage] = []
    if not on_gpu:
        yield waits
        return
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()  # That call warns that the mode is a prototype.
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if "synchroniz" in str(warning.message).lower():
            waits.append(warning)
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def _needs_values(func: Any, given: dict[str, Any]) -> bool:
    """Whether torch tags the operator as one whose result the host cannot shape without reading the data.

    The warnings alone would not do: torch documents that they miss some waits.
    """
    if torch.Tag.data_dependent_output in func.tags:
        return True
    if torch.Tag.dynamic_output_shape not in func.tags or given.get("output_size") is not None:
        return False
    indices = given.get("indices")
    if isinstance(indices, list | tuple):
        return any(
            index is not None and index.is_cuda and index.dtype in (torch.bool, torch.uint8) for index in indices
        )
    return True


def _blocks_on_a_copy(func: Any, given: dict[str, Any], result: Any) -> bool:
    if func not in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default) or given.get("non_blocking"):
        return False
    return bool(given.get("src", given["self"]).is_cuda != result.is_cuda and result.numel())


def graph_position() -> int:
    """Autograd nodes that this thread makes from now on are numbered from here."""
    return int(torch._C._autograd._get_sequence_nr())


def graph_inputs(outputs: Sequence[torch.Tensor], position: int) -> list[Edge]:
    """Where gradients leave the part of the graph that was made after `position`."""
    pending: list[Edge] = [(output.grad_fn, output.output_nr) for output in outputs]
    seen: dict[Edge, bool] = {}
    for edge in pending:
        node = edge[0]
        if node is not None and edge not in seen:
            seen[edge] = hasattr(node, "variable") or node._sequence_nr() < position
            if not seen[edge]:
                pending += node.next_functions
    return [edge for edge, is_input in seen.items() if is_input]


def state(tensor: torch.Tensor) -> tuple[object, ...]:
    """Changes when the tensor is changed in place."""
    version = 0 if tensor.is_inference() else tensor._version
    return version, tensor.requires_grad, *_storages(tensor).items()
