"""segment_reduce checks lengths against the data but not offsets, and adds up what lies behind it."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["index-out-of-range"]
NEEDS = []

data = torch.tensor([1.0, 1.0, 1.0, 1.0, 100.0, 100.0])[:4]
offsets = torch.tensor([0, 2, 4 if FIXED else 6])
sums = torch.segment_reduce(data, "sum", offsets=offsets, unsafe=False)  # CULPRIT
print("got", sums.tolist(), "want [2.0, 2.0]")
