"""What `check` needs of the back end. Its functions work only where `setup.obstacle` is None."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

with contextlib.suppress(ImportError):  # It was built without a C++ compiler, which is such an obstacle.
    from tensorsan.watch.cuda import _backend

WORD_BYTES = 4


def context_is_lost() -> bool:
    """Whether a kernel has hit an assert or a trap, after which CUDA refuses all work."""
    return _backend.context_is_lost()


def end_call() -> None:
    """Records the findings that wait for the program's next step, and drops the error that torch would raise there."""
    _backend.settle()
    _backend.clear_last_error()


def count_uninitialized(tensor: Any) -> int:
    data = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1).view(torch.uint8)
    words = data[: len(data) // WORD_BYTES * WORD_BYTES].view(torch.int32)
    return int((words == _backend.UNWRITTEN - 2**32).sum()) * WORD_BYTES // int(tensor.element_size())
