"""What is only a note under `run` is settled by `check`."""

import pytest
import torch
from support import build

import tensorsan

pytestmark = pytest.mark.usefixtures("only_layouts")


def clear_with_padding(x):
    assert x.dtype == torch.float32
    if x.stride(1) == 1:
        build.plain().fill(x.data_ptr(), 0, len(x) * x.stride(0), 0)
    else:
        x.zero_()


def copied_in_memory_order(x):
    assert x.dtype == torch.float32
    x, out = x if x.t().is_contiguous() else x.contiguous(), torch.zeros(x.shape)
    build.plain().copy(x.data_ptr(), out.data_ptr(), x.numel())
    return out


def shifted_from_a_rows_address(x):
    assert x.dtype == torch.float32
    x, out = x.contiguous(), torch.zeros(len(x) + 1, x.shape[1])
    build.plain().copy(x.data_ptr(), out[1].data_ptr(), x.numel())
    return out


@pytest.mark.parametrize(
    ("function", "expected"),
    [(clear_with_padding, ("write-outside-view", "error")), (copied_in_memory_order, ("strides-ignored", "warning"))],
)
def test_a_fault_is_serious(function, expected):
    with pytest.raises(tensorsan.Found) as found:
        tensorsan.check(function, torch.rand(4, 6))
    assert [(finding.kind, finding.severity) for finding in found.value.findings] == [expected]


def test_a_correct_function_passes():
    assert tensorsan.check(shifted_from_a_rows_address, torch.rand(4, 6)) is None
