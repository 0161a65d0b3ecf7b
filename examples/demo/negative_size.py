"""A tensor has a negative size."""

import kernels  # noqa: F401
import torch

clusters = torch.arange(1300) % 5
nodes = torch.ops.demo.where_true(clusters == 0, 1024)
node_ids = (nodes + 1).tolist()
print("nodes in the cluster", len(node_ids))
