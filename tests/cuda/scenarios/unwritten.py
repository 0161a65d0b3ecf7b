"""usage: unwritten.py NAME [--fixed]. Unwritten CUDA memory that does harm, and some that does none."""

import kit
import torch
from kit import FIXED, expect, ramp, stream, zeros

lib = kit.library()


def padded(is_fixed=False):
    x = zeros(5, 8) if is_fixed else torch.empty(5, 8, device="cuda")
    x[:3] = 1
    return x


@expect("uninitialized-read")
def read_out_lines_later():
    y = padded(FIXED) * 2  # CULPRIT
    return (y.relu() @ ramp(8)).sum().item()


@expect("uninitialized-read")
def backward_from_it():
    weight = ramp(8).requires_grad_()
    scores = padded(FIXED) @ weight  # CULPRIT
    scores.sum().backward()


@expect("uninitialized-read")
def copied_to_the_host():
    y = padded(FIXED)[3:] + 1  # CULPRIT
    y.cpu()


def shape_probed():
    return torch.nn.Linear(8, 3, device="cuda")(torch.empty(2, 8, device="cuda")).relu().argmax(1).shape


def tail_of_a_cache_masked():
    scores = padded() @ ramp(8)
    return scores.masked_fill(torch.arange(5, device="cuda") >= 3, 0).sum().item()


def padding_cut_off():
    return (padded() * 2)[:3].sum().item(), ((padded() > 0) & (ramp(5, 1) < -1)).sum().item()


def kernel_runs_over_padding():
    x, out = padded(), zeros(5, 8)
    lib.square(x.data_ptr(), out.data_ptr(), 40, stream())
    return out[:3].sum().item()


def result_overwritten():
    first, second, x = padded() + 1, padded() + 1, ramp(40)
    first.zero_()
    lib.square(x.data_ptr(), second.data_ptr(), 40, stream())
    return first.sum().item(), second.sum().item()


kit.main(globals())
