"""`contiguous_`: gives a tensor dense memory while it stays the same Python object."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence

import torch

from tensorsan.views.tensors import is_strided, require_strided


def contiguous_(*tensors: torch.Tensor) -> None:
    """Makes each tensor contiguous in place: the same object, with the same values.

    A parameter's gradient and optimizer state follow it. A tensor that moves stops sharing memory with its other
    views. One that autograd computed cannot move: then this raises RuntimeError and changes nothing.
    """
    for at, tensor in enumerate(tensors):
        require_strided(tensor, "contiguous_")
        if not tensor.is_leaf and not tensor.is_contiguous():
            raise RuntimeError(
                f"contiguous_() cannot move argument {at + 1} in place: it is not a leaf (its grad_fn is "
                f"{tensor.grad_fn.name()}), and gradients through it could be wrong. Write `t = t.contiguous()`."
            )
    trained = [tensor for tensor in tensors if tensor.requires_grad and not tensor.is_contiguous()]
    gradients = [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    followers = [tensor for tensor in (*gradients, *_optimizer_state(trained)) if is_strided(tensor)]
    for tensor in (*tensors, *followers):
        if tensor.is_leaf and not tensor.is_contiguous():
            _move(tensor)
    for tensor in tensors:
        if tensor.is_leaf and tensor.grad is not None and not tensor.grad.is_leaf:  # From create_graph=True.
            with torch.enable_grad():
                tensor.grad = tensor.grad.contiguous()


def _optimizer_state(parameters: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Fused optimizers walk a parameter and its state with one index, so the two must keep one layout."""
    if not parameters:
        return
    for optimizer in [found for found in gc.get_objects() if issubclass(type(found), torch.optim.Optimizer)]:
        for parameter in parameters:
            for value in getattr(optimizer, "state", {}).get(parameter, {}).values():
                if isinstance(value, torch.Tensor) and value.shape == parameter.shape:
                    yield value


def _move(tensor: torch.Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()):
        dense = tensor.detach().contiguous()
        if tensor.device.type == "cpu" and tensor.is_pinned():
            dense = dense.pin_memory()
        if tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))  # The copy may still read the old memory.
        if type(tensor) is torch.Tensor and not tensor.requires_grad and tensor.grad is None:
            # Assigning `.data` leaves a view tied to its base, whose memory it would keep alive. Swapping cuts the
            # tie, but torch refuses to swap a tensor that something else refers to.
            vars(dense).update(vars(tensor))
            with contextlib.suppress(RuntimeError, AttributeError):
                torch.utils.swap_tensors(tensor, dense)
                return
        tensor.data = dense
