"""Habits of published operator libraries."""

import ctypes

import torch
from support import build
from support.cases import faulty, legal

build.extension()


@faulty("out-of-bounds-write", "bound::fill_ wrote ... past the end of a float32[3] tensor")
def operator_with_an_autograd_kernel_in_python(fixed):
    def below_autograd(keys, *args, **kwargs):
        torch.ops.bound.fill_.default.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)  # CULPRIT

    library = torch.library.Library("bound", "FRAGMENT")
    library.impl("fill_", below_autograd, "AutogradCPU", with_keyset=True)
    torch.ops.bound.fill_(torch.zeros(3), n=3 if fixed else 1 << 16)


@legal
def quantised_bytes_in_a_float_tensor():
    """Every 16-bit value occurs, and so does the one that stands for unwritten memory."""
    codes = torch.arange(-(1 << 15), 1 << 15).to(torch.int16)
    for dtype in (torch.bfloat16, torch.float16):
        packed = torch.empty(len(codes), dtype=dtype)
        ctypes.memmove(packed.data_ptr(), codes.data_ptr(), codes.nbytes)
        torch.equal(packed, packed)
        assert torch.equal(packed.view(torch.int16), codes)


@faulty("uninitialized-read", "aten::gt computed with a bfloat16[300] tensor with 1 element that nothing has written")
def one_unwritten_element_among_ordinary_nans(fixed):
    values = torch.tensor([float("nan"), float("inf"), -1.0]).bfloat16().repeat(100)
    out = torch.empty_like(values)
    ctypes.memmove(out.data_ptr(), values.data_ptr(), values.nbytes - (0 if fixed else 2))
    (out > 0).sum().item()  # CULPRIT


@legal
def output_argument_of_an_inferred_schema():
    """This is the schema that torch gives a C++ function which was registered without one."""
    library = torch.library.Library("field", "DEF")
    library.define("gather(Tensor _0, Tensor? _1) -> Tensor")
    library.impl("gather", lambda source, out: out.copy_(source), "CPU")
    assert torch.ops.field.gather(torch.ones(3), torch.zeros(3)).sum() == 3


@legal
def gradcheck_nudges_and_restores_a_saved_input():
    for size in (3, 12, 40):
        assert torch.autograd.gradcheck(torch.sin, torch.rand(size, dtype=torch.float64, requires_grad=True))


@faulty("undeclared-mutation", "inferred::doubled changed `_0`, a float32[3] tensor that its schema calls read-only")
def input_of_an_inferred_schema(fixed):
    library = torch.library.Library("inferred", "DEF")
    library.define("doubled(Tensor _0) -> Tensor")
    library.impl("doubled", lambda x: (x.clone() if fixed else x).mul_(2).clone(), "CPU")
    torch.ops.inferred.doubled(torch.ones(3))  # CULPRIT
