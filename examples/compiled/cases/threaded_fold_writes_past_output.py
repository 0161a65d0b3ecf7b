"""With several threads, Inductor's fold of a permuted tensor adds an offset twice and writes past its output."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["out-of-bounds-write"]
NEEDS = []
SOURCE = "https://github.com/pytorch/pytorch/issues/191837"


def stitch(patches):
    columns = patches.permute(0, 1, 4, 3, 2).reshape(1, -1, 4)  # CULPRIT
    return torch.nn.functional.fold(columns, (4, 4), 3, padding=1, stride=2)  # CULPRIT


torch.set_num_threads(1 if FIXED else 2)
torch.manual_seed(5)
patches = torch.rand(1, 4, 4, 9, 48)
image = torch.compile(stitch)(patches)  # CULPRIT
print("matches eager:", torch.allclose(image, stitch(patches), atol=1e-4))
