"""non-finite, through native code and compiled graphs, and at the places where values leave the program."""

import ctypes
import ctypes.util
import io
import math
import sys

import numpy as np
import pytest
import torch
import torch._dynamo  # Optimizers import it, which would take seconds in each case's process.
from support.cases import faulty, legal, noted, setups
from torch import nn

import tensorsan

SETUPS = ["nan"]


@torch.library.custom_op("nonfinite_cases::normalized", mutates_args=())
def normalized(x: torch.Tensor) -> torch.Tensor:
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(x.numpy() / x.numpy().sum()).clone()


@faulty("non-finite", "made NaN, and it was printed", "no NaN is known to have been in its arguments")
def native_code_writes_a_nan(fixed):
    libm, out = ctypes.CDLL(ctypes.util.find_library("m")), torch.zeros(2)
    libm.sincosf.argtypes = [ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p]
    libm.sincosf(1 if fixed else math.inf, out.data_ptr(), out.data_ptr() + 4)  # CULPRIT
    print(out * 2)


@faulty("non-finite", "aten::sqrt made NaN from sqrt(-1), and it was printed")
def native_code_passes_a_nan_on(fixed):
    roots, copy = torch.tensor([4.0, 1 if fixed else -1]).sqrt(), torch.zeros(2)  # CULPRIT
    ctypes.memmove(copy.data_ptr(), roots.data_ptr(), roots.nbytes)
    print(copy)


@faulty("non-finite", "aten::log made NaN from log(-1), and it was printed", "again in eager mode")
def line_inside_a_fused_kernel(fixed):
    @torch.compile
    def levels(x):
        shifted = x - 2
        logs = shifted.log()  # CULPRIT
        return logs * 20 + 1

    print(levels(torch.tensor([3.0, 4 if fixed else 1])))


@faulty("non-finite", "the gradient of `sqrt` became inf from `sqrt` at 0, and a parameter took it")
def line_inside_a_compiled_backward(fixed):
    @torch.compile
    def length(x):
        shifted = x - 2
        roots = shifted.sqrt()  # CULPRIT
        return (roots * 3).sum()

    point = nn.Parameter(torch.tensor([3.0, 4 if fixed else 2]))
    length(point).backward()
    torch.optim.SGD([point], lr=0.1).step()


@faulty(
    "non-finite",
    "aten::linear made inf from a float16 overflow",
    "in the module 1",
    '"module": "1"',
    "goes from 300 to 300",
)
def module_that_overflows(fixed):
    model = nn.Sequential(nn.Identity(), nn.Linear(4, 2), nn.SiLU()).to(torch.bfloat16 if fixed else torch.float16)
    nn.init.constant_(model[1].weight, 300)
    scores = model(torch.full((1, 4), 300.0, dtype=model[1].weight.dtype))  # CULPRIT
    scores.sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


@faulty("non-finite", "NaN came in with the data, and backward started from it")
def array_edited_in_place_by_torch(fixed):
    array = np.array([1.0, 0 if fixed else np.nan], dtype=np.float32)
    features = torch.from_numpy(array)  # CULPRIT
    features.mul_(2)
    (features * nn.Parameter(torch.ones(2))).sum().backward()


@faulty("non-finite", "inf that the program has set reached this result", "was set here")
def label_that_is_masked(fixed):
    logits = nn.Parameter(torch.zeros(1, 3)).masked_fill(torch.tensor([False, False, True]), -math.inf)
    loss = nn.functional.cross_entropy(logits, torch.tensor([1 if fixed else 2]))  # CULPRIT
    loss.backward()


@faulty("non-finite", "aten::div made NaN from 0 / 0, and a parameter took it")
def update_by_hand_through_data(fixed):
    weight, gradient = nn.Parameter(torch.ones(2)), torch.tensor([1.0, fixed])
    direction = gradient / gradient.abs()  # CULPRIT
    weight.data -= direction


@faulty("non-finite", "aten::log made NaN from log(-1), and it was read out")
def output_that_is_resized(fixed):
    out = torch.empty(0)
    torch.log(torch.tensor([1.0, 1 if fixed else -1]), out=out)  # CULPRIT
    out.sum().item()


@faulty("non-finite", "aten::mean made NaN from an empty tensor, and it was saved")
def mean_of_nothing_is_saved(fixed):
    average = torch.ones(int(fixed)).mean()  # CULPRIT
    torch.save({"average": average}, io.BytesIO())


@faulty("non-finite", "aten::div made NaN from 0 / 0, and it was printed")
def array_that_is_printed_later(fixed):
    counts = torch.tensor([1.0, fixed])
    shares = (counts / counts).numpy()  # CULPRIT
    print(f"mean {shares.mean():.2f}")


@faulty("non-finite", "aten::div made NaN from 0 / 0, and the program failed on it")
def program_gives_up_on_its_loss(fixed):
    loss = torch.zeros(()) / torch.tensor(float(fixed))  # CULPRIT
    with pytest.raises(SystemExit):
        sys.exit(not math.isfinite(loss.item()))


@faulty("non-finite", "aten::div made NaN from 0 / 0, and backward started from it")
def every_step_is_skipped(fixed):
    weight = nn.Parameter(torch.zeros(()))
    for _ in range(10):
        loss = weight / float(fixed)  # CULPRIT
        loss.backward()
        print(bool(loss.isfinite()))


@noted("non-finite", "aten::log made NaN from log(-1), and the program found it, and ended")
def program_only_asks():
    return torch.tensor([-1.0]).log().isnan().any().item()  # CULPRIT


@setups("python")
@faulty("non-finite", "aten::log made NaN from log(-1), and it was read out")
def under_enable(fixed):
    tensorsan.enable(nan=True)
    torch.tensor(1.0 if fixed else -1.0).log().item()  # CULPRIT


@setups("default")
@legal
def nothing_without_the_option():
    print(torch.tensor(-1.0).log())


@legal
def unwritten_memory_is_no_nan_of_the_programs():
    buffer = torch.empty(4, 3)
    buffer[:2] = torch.ones(3)
    return (buffer * 2).to(torch.bfloat16)[:2].sum().item()


@legal
def missing_values_in_numpy_and_in_a_kernel():
    shares = (torch.zeros(2) / torch.tensor([1.0, 0.0])).numpy()
    print(shares, torch.compile(lambda x: x.masked_fill(x > 0, math.nan) * 2)(torch.tensor([0.0, 1.0])))
    return float(np.nanmean(shares)), normalized(torch.ones(2)).tolist()
