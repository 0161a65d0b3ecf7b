"""Inductor allocates only a slice of a repeated tensor, so a legal as_strided on the slice reads past the buffer."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["out-of-bounds-read", "compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/197431"


def widen(seed):
    tiles = seed.repeat(6, 4)  # CULPRIT
    return tiles[:, ::2].as_strided((6, 4), (4, 1)) + 1  # CULPRIT


run = torch.compile(widen, backend="aot_eager" if FIXED else "inductor")
grid = run(torch.full((1, 1), 41.0))  # CULPRIT
print("got", int((grid == 42).sum()), "right values, want 24")
