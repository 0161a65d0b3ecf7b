"""A tiled CPU reduction stores a whole vector in its last, partial block, and writes past its output."""

import sys

import torch

FIXED = "--fixed" in sys.argv
EXPECT = ["out-of-bounds-write", "compiled-mismatch"]
NEEDS = []
FLAGS = ["--compare-eager"]
SOURCE = "https://github.com/pytorch/pytorch/issues/196681"


def mix(image):
    gated = torch.nn.functional.gelu(image)  # CULPRIT
    rows = torch.nn.functional.pad(gated, (0, 0, 0, 0, 0, 42), value=0.25)  # CULPRIT
    columns = torch.nn.functional.pad(gated.permute(3, 2, 1, 0), (0, 0, 0, 42), value=0.25)  # CULPRIT
    return rows @ columns  # CULPRIT


torch.manual_seed(3)
image = torch.randn(1, 8, 50, 50).to(memory_format=torch.channels_last)
mixed = torch.compile(mix, backend="aot_eager" if FIXED else "inductor")(image)  # CULPRIT
print("matches eager:", torch.allclose(mixed, mix(image), atol=1e-3))
