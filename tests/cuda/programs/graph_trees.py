"""Inductor's cudagraph trees: warm-up, recording, replay and a second branch, with torch's slow asserts.

The trees save and restore the allocator's state, and check every block of their pool against the live tensors.
"""

import sys
from pathlib import Path

import torch
from torch._inductor import config, cudagraph_trees

sys.path.insert(0, str(Path(__file__).parent.parent / "cases"))
import _native

config.triton.slow_path_cudagraph_asserts = config.triton.fast_path_cudagraph_asserts = True
lib = _native.library()
N = 1000


def graphed(outputs):
    def wrap(function):
        options = {"device_index": 0, "is_backward": False, "is_inference": True, "stack_traces": [None] * outputs}
        run = cudagraph_trees.cudagraphify_impl(lambda inputs: function(inputs.pop()), [None], (), **options)
        return lambda x: run([x])

    return wrap


@graphed(outputs=2)
def trunk(x):
    hidden = x + 1
    return [hidden * 2, hidden.sum()]


@graphed(outputs=1)
def left(x):
    return [(x - 3).relu()]


@graphed(outputs=1)
def right(x):
    out = torch.empty_like(x)
    lib.scale(x.data_ptr(), out.data_ptr(), N, 10.0, _native.stream())
    return [out + 1]


# The second branch is recorded after a replay of the trunk, which makes torch restore the pool from a checkpoint.
for step, branch in enumerate([left] * 3 + [right] * 4 + [left, right]):
    torch.compiler.cudagraph_mark_step_begin()
    features, total = trunk(torch.full((N,), float(step), device="cuda"))
    assert total.item() == (step + 1) * N
    del total
    (result,) = branch(features)
    assert (result == (20 * step + 21 if branch is right else max(2 * step - 1, 0))).all()
    print(step, result.sum().item())
    del features, result

manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
(root,) = manager.get_roots()
print("branches", len(root.children), "ended in", manager.path_state.name)
