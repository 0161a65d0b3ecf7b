"""The other dtypes that a function accepts."""

import pytest
import torch
from checker.checking import findings_of, pasted, written
from support import build

import tensorsan


def test_a_kernel_that_assumes_float32():
    def doubled(x):
        assert x.is_contiguous()
        out = torch.zeros(x.shape)
        build.plain().twice(x.data_ptr(), out.data_ptr(), x.numel())
        return out

    misread, overrun = findings_of(doubled, torch.randn(5))
    assert misread.message == "doubled takes the bytes of x for float32, when x is float64[1]"
    assert overrun.kind == "out-of-bounds-read" and overrun.message.endswith("when x is float16[1]")
    assert pasted(overrun.notes[0])["x"].dtype == torch.float16


def test_one_half_type_that_is_taken_for_the_other():
    def widened(x):
        assert x.element_size() == 2
        return x.detach().contiguous().view(torch.bfloat16).float()

    [finding] = findings_of(widened, torch.randn(9).bfloat16())
    assert finding.message == "widened takes the bytes of x for bfloat16, when x is float16[1]"


def test_indices_that_are_taken_for_int32():
    def picked(table, rows):
        return table[rows.contiguous().view(torch.int32)[: len(rows)]].detach()

    [finding] = findings_of(picked, torch.randn(9), torch.tensor([8, 3, 5], dtype=torch.int32))
    assert "takes the bytes of rows for int32" in finding.message and "rows is int64" in finding.message


def test_weights_may_have_a_dtype_of_their_own(capsys):
    tensorsan.check(lambda x, w: written(w, len(w) * w.element_size() // 4) * x, torch.randn(8), torch.randn(8))
    assert "but it passes if only x is float16[8]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x.clamp(min=torch.finfo(x.dtype).tiny).log(), torch.float32),
        (lambda x: (x + 1e4) - 1e4, torch.float32),
        (lambda x: x.detach().contiguous().view(torch.int16) & 255, torch.float16),
    ],
)
def test_results_may_depend_on_the_dtype(function, dtype):
    assert tensorsan.check(function, torch.randn(9).to(dtype)) is None


@pytest.mark.parametrize("remedy", [None, "refuse", "convert"])
def test_a_later_tensor_whose_dtype_is_taken_on_trust(capsys, remedy):
    def scaled(x, weight):
        assert x.dtype == torch.float32 and x.shape == weight.shape
        assert remedy != "refuse" or weight.dtype == torch.float32
        weight, out = (weight.float() if remedy == "convert" else weight).contiguous(), torch.empty(x.shape)
        build.plain().twice(weight.data_ptr(), out.data_ptr(), x.numel())
        return out * x.detach()

    tensorsan.check(scaled, torch.randn(8), torch.randn(8))
    said = "other dtypes of weight on its own: as float16, twice read just past the end"
    assert (said in capsys.readouterr().err) == (remedy is None)
