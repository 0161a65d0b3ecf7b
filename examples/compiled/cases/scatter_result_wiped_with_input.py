"""Inductor builds a scatter's result in its input's memory, so clearing the input clears the result too."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/198094"


def drain(totals, latest):
    report = totals.select_scatter(latest, 0, 2)  # CULPRIT
    totals.zero_()  # CULPRIT
    return report


flush = torch.compile(drain, backend="aot_eager" if FIXED else "inductor")
report = flush(torch.ones(3, 10), torch.full((10,), 5.0))  # CULPRIT
print("got", report[:, 0].tolist(), "want [1.0, 1.0, 5.0]")
