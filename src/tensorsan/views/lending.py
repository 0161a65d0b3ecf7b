"""`pointers`: gives native code the addresses of dense data for the length of a `with` block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch

from tensorsan.geometry import Region
from tensorsan.views.tensors import info, require_strided


@contextlib.contextmanager
def pointers(
    *inputs: torch.Tensor | None,
    out: torch.Tensor | Sequence[torch.Tensor | None] | None = None,
    stream: torch.cuda.Stream | None = None,
) -> Iterator[tuple[int, ...]]:
    """Gives the address of each input and then each `out`: dense, in row-major order, and valid for the block.

    A tensor is copied only if it is not contiguous, and `None` gives 0. An `out` starts with its present values,
    and is copied back when the block ends without an exception.

    With CUDA tensors the block waits for the device at both ends, so a kernel may use any stream. Name the kernel's
    `stream` to have the work ordered on the device instead, without waiting.
    """
    outputs = list(out) if isinstance(out, Sequence) else [] if out is None else [out]
    everything = [*inputs, *outputs]
    originals = {id(tensor): tensor for tensor in everything if tensor is not None}
    written = {id(tensor): tensor for tensor in outputs if tensor is not None}
    for key, tensor in originals.items():
        _check(tensor, key in written)
    dense = {key: tensor.detach().resolve_conj().resolve_neg().contiguous() for key, tensor in originals.items()}
    for tensor in written.values():
        if not tensor.is_inference():  # Autograd may have saved it, and notices a change only by its version.
            torch.autograd.graph.increment_version(tensor)
    _order_start(list(originals.values()), list(dense.values()), stream)
    try:
        yield tuple(0 if tensor is None else dense[id(tensor)].data_ptr() for tensor in everything)
    finally:
        _order_end(list(dense.values()), stream)
    for key, tensor in written.items():
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            with torch.inference_mode(tensor.is_inference()):
                tensor.detach().copy_(dense[key])


def _check(tensor: torch.Tensor, is_output: bool) -> None:
    require_strided(tensor, "pointers")
    described = info(tensor)
    region = Region.of(described)
    if tensor.is_meta or (not region.empty and region.high > described.storage_bytes):
        raise ValueError(f"pointers() got a {described} tensor that has no memory behind it")
    if is_output and region.overlaps_itself:
        raise ValueError(
            f"pointers() cannot write to a {described} tensor with strides {described.strides}: "
            "some of its elements share memory, as after expand(). Pass a clone() as `out`."
        )


def _order_start(originals: list[torch.Tensor], dense: list[torch.Tensor], stream: torch.cuda.Stream | None) -> None:
    for tensor in originals:
        if tensor.is_cuda:  # It may be freed right after the block, while its copy in or out is still under way.
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
    for current in _current_streams(dense):
        _order(stream, after=current, device=current.device)


def _order_end(dense: list[torch.Tensor], stream: torch.cuda.Stream | None) -> None:
    if stream is not None and not all(tensor.is_cuda for tensor in dense):
        stream.synchronize()  # Host memory is read and freed by the host, which no stream can hold back.
    for current in _current_streams(dense):
        _order(current, after=stream, device=current.device)


def _current_streams(tensors: list[torch.Tensor]) -> list[torch.cuda.Stream]:
    return [torch.cuda.current_stream(device) for device in {tensor.device for tensor in tensors if tensor.is_cuda}]


def _order(stream: torch.cuda.Stream | None, after: torch.cuda.Stream | None, device: torch.device) -> None:
    """Holds back `stream` until `after` has done its work. None stands for any stream of the device."""
    if stream is None or after is None:
        with torch.cuda.device(device):
            if not torch.cuda.is_current_stream_capturing():  # A graph's capture forbids waiting.
                torch.cuda.synchronize()
    elif stream != after:
        stream.wait_stream(after)
