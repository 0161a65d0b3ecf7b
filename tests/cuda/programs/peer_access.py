"""A copy between two linked GPUs makes torch enable peer access, and a kernel then uses the other GPU's memory."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "cases"))
import _native

here, there = torch.ones(4, device="cuda:0"), torch.zeros(4, device="cuda:1")
there.copy_(here)
torch.cuda.synchronize(1)
_native.library().scale(there.data_ptr(), here.data_ptr(), 4, 3.0, _native.stream())
print(here.sum().item())
