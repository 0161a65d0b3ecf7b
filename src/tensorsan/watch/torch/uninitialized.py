"""Looks in a tensor for the pattern that `empty` fills memory with."""

from __future__ import annotations

from typing import Any

import torch

from tensorsan.watch import _core

WORD_BYTES = 4


def count(tensor: Any) -> int:
    """How many of its elements are uninitialized."""
    if not tensor.is_cuda:
        return _core.count_uninitialized(tensor)
    from tensorsan.watch.cuda import _backend

    data = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1).view(torch.uint8)
    words = data[: len(data) // WORD_BYTES * WORD_BYTES].view(torch.int32)
    return int((words == _backend.UNINITIALIZED - 2**32).sum()) * WORD_BYTES // int(tensor.element_size())
