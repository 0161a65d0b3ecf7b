"""Inductor's any() of a uint8 tensor is bool, not uint8, so inverting it gives 0 or 1 instead of a byte."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/198081"


def blank_rows(pixels):
    inked = pixels.any(1)  # CULPRIT
    return (~inked).float()  # CULPRIT


run = torch.compile(blank_rows, backend="aot_eager" if FIXED else "inductor")
pixels = torch.zeros(3, 20, dtype=torch.uint8)
pixels[1, 7] = 90
print("got", run(pixels).tolist(), "want [255.0, 254.0, 255.0]")  # CULPRIT
