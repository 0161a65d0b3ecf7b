"""Inductor delays a read through a dtype view until after a later write to the same input."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/198101"


def digest(words):
    halves = words.view(torch.int16) * 3  # CULPRIT
    halves.add_(1)  # CULPRIT
    words[:, 1:3] = 9  # CULPRIT
    return halves.view(torch.int32)  # CULPRIT


run = torch.compile(digest, backend="aot_eager" if FIXED else "inductor")
result = run(torch.arange(35, dtype=torch.int32).view(7, 5))  # CULPRIT
print("got", (result[0] & 0xFFFF).tolist(), "want [1, 4, 7, 10, 13]")
