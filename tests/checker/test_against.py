"""`check_against`: results, written arguments and gradients, within what rounding explains."""

import functools

import pytest
import torch
import torch.nn.functional as F
from checker.checking import dense_floats, findings_of, pasted
from support import build

import tensorsan


def total(x, block):
    dense_floats(x)
    return build.plain().total(x.data_ptr(), 0, len(x) // block * block)


def test_a_sum_that_drops_its_tail():
    [finding] = findings_of(total, torch.randn(64), 8, reference=lambda x, block: x.sum())
    assert finding.kind == "reference-mismatch" and finding.culprit.file.endswith("checking.py")
    assert finding.message.startswith("the result of total is 0, and the reference's is ")
    x = pasted(finding.notes[0])["x"]
    assert x.shape == (1,) and f"{x.item():.7g}, when x is float32[1]" in finding.message


def test_an_extension_that_agrees_says_nothing(capsys):
    tensorsan.check_against(lambda x: x * x, build.extension().square_or_refuse, torch.randn(7))
    assert capsys.readouterr().err == ""


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.silu(x)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].sigmoid()


def in_blocks(x):
    return torch.cat([block.cumsum(0) for block in x.split(64)])


def with_the_wrong_pitch(x):
    rows, columns = x.shape
    return x.flatten()[(torch.arange(rows) * rows + torch.arange(columns)[:, None]) % x.numel()]


@pytest.mark.parametrize(
    ("reference", "function", "shape", "words"),
    [
        (F.silu, Silu.apply, (9,), "the gradient that Silu gives args[0] differs"),
        (F.gelu, functools.partial(F.gelu, approximate="tanh"), (99,), "the result of gelu differs"),
        (lambda x: x.cumsum(0), in_blocks, (20,), "in 1 of 65 elements, when x is float32[65]"),
        (torch.t, with_the_wrong_pitch, (6, 6), "when x is float32[2, 1]"),
        (lambda x: x.mul_(2), lambda x: x * 2, (4,), "after the function, x differs"),
        (lambda x: x * 2, lambda x: x.detach().mul_(2), (4,), "after the function, x differs"),
        (lambda x: x.sum(0), lambda x: x.sum(0, True), (4,), "has the shape [1], and the reference's has []"),
        (torch.neg, lambda x: -x.double(), (4,), "is float64, and the reference's is float32"),
        (torch.sort, lambda x: x.sort().values, (4,), "returns 1 value, and the reference returns 2"),
        (torch.neg, lambda x: x * torch.nan, (4,), "differs"),
        (torch.neg, lambda x: torch.rand_like(x), (4,), "differs"),
        (torch.neg, lambda x: x if x.dtype == torch.half else -x, (4,), "when x is float16[1]"),
    ],
)
def test_differences_are_found(reference, function, shape, words):
    [finding] = findings_of(function, torch.randn(shape), reference=reference)
    assert finding.kind == "reference-mismatch" and words in finding.message


def test_a_gradient_is_required_only_if_the_sample_asks_for_it():
    def detached(x):
        return -x.detach()

    tensorsan.check_against(torch.neg, detached, torch.randn(3))
    [finding] = findings_of(detached, torch.randn(3, requires_grad=True), reference=torch.neg)
    assert "gives x no gradient" in finding.message


def normalized(x):
    centred = x - x.mean(-1, True)
    return centred * (centred.square().mean(-1, True) + 1e-5).rsqrt()


def with_scratch(x, scratch):
    return scratch.detach().copy_(x.detach()).sum()


def negate_(x):
    x.neg_()


@pytest.mark.parametrize(
    ("reference", "function", "dtype"),
    [
        (normalized, lambda x: F.layer_norm(x, x.shape), torch.float32),
        (normalized, lambda x: F.layer_norm(x, x.shape), torch.bfloat16),
        (torch.exp, lambda x: x.float().exp().to(x.dtype), torch.float32),  # float64 need be no better than the sample.
        (torch.argsort, lambda x: x.argsort(descending=True).flip(0), torch.bfloat16),  # Ties.
        (torch.amax, lambda x: x.max(0).values, torch.bfloat16),  # Their gradient.
        (lambda x: {"a": x + 1, "b": -x}, lambda x: {"b": -x, "a": x + 1}, torch.float32),
        (lambda x: (x * 2, x.sum()), lambda x: [x + x, x.sum().detach()], torch.float32),
        (lambda x: x.neg_(), negate_, torch.float32),
    ],
)
def test_look_alikes_pass(reference, function, dtype):
    assert tensorsan.check_against(reference, function, torch.randn(16).to(dtype)) is None


def test_scratch_space_is_not_compared():
    assert tensorsan.check_against(lambda x, _: x.sum(), with_scratch, torch.randn(5), torch.zeros(5)) is None


@pytest.mark.parametrize(
    ("reference", "function", "gap"),
    [
        (F.dropout, lambda x: x * (torch.rand_like(x) > 0.5) * 2, "the values of results: the reference is random"),
        (lambda x: -x.detach().numpy(), torch.neg, "the values of gradients: the reference gives none"),
    ],
)
def test_what_cannot_be_compared_is_said(capsys, reference, function, gap):
    tensorsan.check_against(reference, function, torch.randn(30))
    assert f"unchecked: {gap}" in capsys.readouterr().err


def test_misuse_is_explained():
    with pytest.raises(TypeError, match="the reference, the function and then their arguments, not Tensor"):
        tensorsan.check_against(torch.neg, torch.ones(3))
    with pytest.raises(ValueError, match="the reference does not accept the sample"):
        tensorsan.check_against(torch.inverse, torch.neg, torch.ones(3))
