"""After an indexed write, Inductor adds a flipped input to itself in place and reads rows that it has changed."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/198270"


def symmetrize(table, rows, fresh):
    table.index_copy_(0, rows, fresh)  # CULPRIT
    table.add_(table.flip(0))  # CULPRIT


step = torch.compile(symmetrize, backend="aot_eager" if FIXED else "inductor")
table = torch.arange(6.0).view(6, 1).repeat(1, 20)
step(table, torch.tensor([1]), torch.full((1, 20), 10.0))  # CULPRIT
print("got", table[:, 0].tolist(), "want [5.0, 14.0, 5.0, 5.0, 14.0, 5.0]")
