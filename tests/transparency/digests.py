"""Prints a line with a hash of each result, so that runs with and without tensorsan can be compared as text."""

import hashlib

import torch
from torch.utils._pytree import tree_leaves


def digest(value):
    hashed = hashlib.sha256()
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Tensor) and not leaf.is_meta:
            dense = leaf.detach().dequantize() if leaf.is_quantized else leaf.detach()
            dense = dense.to_padded_tensor(0) if dense.is_nested else dense.to_dense()
            copy = dense.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
            hashed.update(copy.reshape(-1).view(torch.uint8).numpy().tobytes() if copy.numel() else b"")
        elif isinstance(leaf, (int, float, str)):
            hashed.update(repr(leaf).encode())
    return hashed.hexdigest()[:16]


def show(name, compute):
    torch.manual_seed(0)
    print(name, digest(compute()), flush=True)
