"""`a[b]` fails in backward, once an unrelated renderer has run."""

import torch
from kernels import lib

torch.manual_seed(0)
features = torch.randn(500, 1, requires_grad=True)
source = torch.randint(500, (460_000,))
preview = torch.zeros(720, 1280)
target = torch.randint(500, (460_000,))

loss = (features[source] - features[target]).sum()
lib.render_background(preview.data_ptr(), 736, 1280)  # The height, rounded up to whole tiles.
loss.backward()
print("gradient mass", features.grad.abs().sum().item())
