"""torch's own operator samples, forward and backward. The argument is the share of the operators to run."""

import functools
import random
import sys
import warnings

import torch
from digests import show
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

# These differ between two runs of plain torch.
UNREPEATABLE = ("empty", "linalg.lstsq", "resize_")


def results(op, dtype):
    differentiable = dtype.is_floating_point and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = []
    for sample in op.sample_inputs("cpu", dtype, requires_grad=differentiable):
        try:
            found.append(op(sample.input, *sample.args, **sample.kwargs))
            outputs, inputs = (
                [t for t in tree_leaves(tree) if getattr(t, "requires_grad", False) and t.layout == torch.strided]
                for tree in (found[-1], (sample.input, sample.args))
            )
            if outputs and inputs:
                found.append(torch.autograd.grad(outputs, inputs, [*map(torch.ones_like, outputs)], allow_unused=True))
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            found.append(type(error).__name__)
    return found


warnings.simplefilter("ignore")
torch.set_num_threads(1)
for op in random.Random(0).sample(op_db, round(len(op_db) * float(sys.argv[1]))):
    for dtype in (torch.float32, torch.int64, torch.bfloat16):
        if dtype in op.supported_dtypes("cpu") and not any(part in op.name for part in UNREPEATABLE):
            show(f"{op.name}.{op.variant_test_name} {dtype}", functools.partial(results, op, dtype))

if core := sys.modules.get("tensorsan.watch._core"):
    assert [name for name, has_passed in core.direct_operators().items() if has_passed is False] == []
