"""Triton comes with torch's CUDA build. Its interpreter runs kernels on host tensors, and needs no GPU."""

import pytest
from support.programs import sanitized, write

PROGRAM = """
    import torch, triton, triton.language as tl

    @triton.jit
    def double(x, out, n, step, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at * step, mask=at < n), mask=at < n)

    x, out, n, step = {}
    double[(1,)](x, out, n, step, BLOCK=16)
    print(out.sum().item())
"""


@pytest.mark.parametrize(
    ("arguments", "kinds"),
    [
        ("torch.ones(20)[::2], torch.empty(10), 10, 2", []),
        ("torch.ones(11), torch.empty(10), 11, 1", ["out-of-bounds-write"]),
        ("torch.ones(10), torch.empty(11), 11, 1", ["out-of-bounds-read"]),
        ("torch.ones(11), torch.zeros(20)[:10], 11, 1", ["write-outside-view"]),
        ("torch.ones(20)[::2], torch.empty(10), 10, 1", ["strides-ignored"]),
        ("torch.ones(10), torch.empty(10), 9, 1", ["uninitialized-read"]),
    ],
)
def test_kernels_are_watched(tmp_path, arguments, kinds):
    pytest.importorskip("triton")
    run = sanitized(tmp_path, write(tmp_path, PROGRAM.format(arguments)), TRITON_INTERPRET="1")
    assert [kind for kind, _ in run.places] == kinds, run.err
    assert run.code == (66 if kinds else 0)
