"""Inductor turns index_add on an expanded tensor into an in-place write, so all rows share every update."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/183986"


@torch.compile
def tally(groups, votes):
    prior = torch.ones(1, 6).expand(5, 6)  # CULPRIT
    if FIXED:
        prior = torch.ones(5, 6)
    return prior.index_add(0, groups, votes)  # CULPRIT


counts = tally(torch.tensor([4, 1, 4, 2]), torch.full((4, 6), 2.0))  # CULPRIT
print("got", counts[:, 0].tolist(), "want [1.0, 3.0, 3.0, 1.0, 5.0]")
