"""Gloo's all_to_all_single fills a column view as if it were dense, and overwrites the other columns."""

import os
import sys

import torch
import torch.distributed as dist

FIXED = "--fixed" in sys.argv
EXPECT = ["strides-ignored", "write-outside-view"]
NEEDS = []

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
table = torch.zeros(3, 2)
received = torch.zeros(3) if FIXED else table[:, 0]
dist.all_to_all_single(received, torch.tensor([1.0, 2.0, 3.0]))  # CULPRIT
if FIXED:
    table[:, 0] = received
print("got", table.tolist(), "want [[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]]")
dist.destroy_process_group()
