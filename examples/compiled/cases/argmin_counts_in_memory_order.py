"""Inductor's argmin over a transposed tensor returns the position in memory instead of the logical index."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/197739"


def cheapest(costs):
    return (costs.t() + 2.0).argmin()  # CULPRIT


pick = torch.compile(cheapest, backend="aot_eager" if FIXED else "inductor")
costs = torch.ones(5, 7)
costs[1, 4] = -3.0
print("got", pick(costs).item(), "want 21")  # CULPRIT
