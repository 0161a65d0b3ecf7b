"""`overlap`: whether two tensors have a byte in common."""

from __future__ import annotations

import torch

from tensorsan.views.tensors import is_array, regions


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether `a` and `b` have a byte in common. Exact: `x[::2]` and `x[1::2]` have none.

    It reads no data, so it works on any device and never waits for one. Either may also be a NumPy array.
    """
    for value in (a, b):
        if not isinstance(value, torch.Tensor) and not is_array(value):
            raise TypeError(f"overlap() takes tensors or NumPy arrays, not {type(value).__name__}")
    theirs = list(regions(b))
    return any(space == where and region.meets(other) for space, region in regions(a) for where, other in theirs)
