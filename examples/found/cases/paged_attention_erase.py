"""PagedAttention.erase clears a copy of its page map, so the freed pages stay mapped."""

import sys

import torch
from torch.nn.attention.experimental._paged_attention import PagedAttention

FIXED = "--fixed" in sys.argv
EXPECT = ["lost-write"]
NEEDS = []

pages = PagedAttention(n_pages=4, page_size=2, max_batch_size=2, device="cpu")
request = torch.tensor([0])
pages.reserve(request, torch.tensor([4]))
if FIXED:
    pages.physical_to_logical[request] = -1
else:
    pages.erase(request)  # CULPRIT
print("got", pages.physical_to_logical[0].tolist(), "want [-1, -1, -1, -1]")
