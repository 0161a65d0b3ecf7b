"""Inductor moves a full-slice copy after the update of its source, so the backup holds the new values."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/198131"


def decay(backup, weights):
    backup[0:, :] = weights[0:, :]  # CULPRIT
    weights.mul_(0.5)  # CULPRIT
    return weights


step = torch.compile(decay, backend="aot_eager" if FIXED else "inductor")
backup, weights = torch.zeros(5, 12), torch.full((5, 12), 8.0)
step(backup, weights)  # CULPRIT
print("got", backup.unique().tolist(), "want [8.0]")
