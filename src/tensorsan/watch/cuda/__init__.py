"""Watches CUDA tensors. The work is done by the native back end, `_backend`."""
