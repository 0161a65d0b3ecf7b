"""Correct functions that look faulty in some attempt, each kind beside a fault that must still be found."""

import ctypes
import dataclasses
import enum
import os
import random
import signal
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from checker.checking import findings_of, pasted, written

import tensorsan
from tensorsan.checker import layout_trials

pytestmark = pytest.mark.usefixtures("only_layouts")


@pytest.fixture(autouse=True)
def only_transposed(monkeypatch):
    """Each layout costs a process."""
    monkeypatch.setattr(layout_trials, "LAYOUTS", layout_trials.LAYOUTS[:1])
    monkeypatch.setattr(layout_trials, "GRADIENT_LAYOUTS", layout_trials.GRADIENT_LAYOUTS[:1])


def as_dense(x):
    return x.detach().as_strided(x.shape, (x.shape[1], 1))


def last_greatest(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


def crash():
    ctypes.string_at(8)


def with_a_workspace(x, workspace):
    return -(x if x.is_contiguous() else workspace[: x.numel()].view(x.shape).copy_(x)).detach()


def seeded_dropout(x):
    torch.manual_seed(0)
    return F.dropout(x)


def local_types(x):
    return (-x).as_subclass(type("Local", (torch.Tensor,), {})), enum.IntEnum("Status", "ok").ok


CORRECT = {
    "ties": (lambda x: x.argmax(1) if x.is_contiguous() else last_greatest(x), lambda: [torch.randn(9, 2).relu()]),
    "cancellation": (lambda x: (x - x.mean(0)).sum(0), lambda: [torch.randn(30, 40)]),
    "thresholds": (lambda x: (x / x.sum(1, True) * 2**22).int(), lambda: [torch.rand(16, 200)]),
    "coin": (lambda x: x * random.random() ** (random.random() < 0.5), lambda: [torch.randn(2, 3)]),
    "seed": (seeded_dropout, lambda: [torch.randn(4, 6)]),
    "strides": (lambda x, *strides: x.as_strided(x.shape, strides) + 1, lambda: [torch.randn(4, 6), 6, 1]),
    "workspace": (with_a_workspace, lambda: [torch.randn(2, 3), torch.zeros(9)]),
    "exit": (lambda x: -x if x.is_contiguous() else sys.exit("no"), lambda: [torch.randn(2, 3)]),
    "table": (lambda table, x: len(table) == 4 or crash(), lambda: [torch.randn(4), torch.randn(3)]),
    "scale": (lambda scale, x: len(scale) or crash(), lambda: [torch.randn(1), torch.randn(3)]),
    "local types": (local_types, lambda: [torch.randn(2)]),
    "no values": (lambda x: (x.to("meta"), torch.nested.as_nested_tensor([x, x[:1]])), lambda: [torch.randn(2)]),
    "quantized": (
        lambda q, x: q.dequantize().sum() * x,
        lambda: [torch.quantize_per_tensor(torch.randn(3), 0.1, 0, torch.qint8), torch.randn(2)],
    ),
}


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_function_passes(name):
    function, arguments = CORRECT[name]
    assert tensorsan.check(function, *arguments()) is None


@pytest.mark.parametrize(
    ("function", "integers"),
    [
        (lambda x: as_dense(x).argmax(1), ()),
        (lambda x: as_dense(x).long(), ()),  # Each value is at a threshold.
        (lambda x: as_dense(x) * 1e-9, ()),
        (lambda x, down, across: x.as_strided(x.shape, (down, 1)) + 1, (4, 1)),
    ],
)
def test_those_excuses_hide_no_ignored_strides(function, integers):
    [finding] = findings_of(function, torch.randperm(12).float().view(3, 4), *integers)
    assert finding.kind == "strides-ignored"


def test_a_random_function_is_a_gap(capsys):
    tensorsan.check(torch.rand_like, torch.randn(2))
    assert "the values of results in other layouts: rand_like is random" in capsys.readouterr().err


@pytest.mark.parametrize("otherwise", [crash, lambda: 1 / 0])
def test_a_function_may_count_on_torchs_alignment(capsys, otherwise):
    tensorsan.check(lambda x: x.data_ptr() % 64 and otherwise(), torch.randn(3))
    assert "the function needs aligned data" in capsys.readouterr().err


def test_the_samples_order_of_dimensions_is_kept_if_it_has_to_be():
    def by_column(x):
        assert not x.is_contiguous()
        return written(x, 5)

    [finding] = findings_of(by_column, torch.randn(3, 2).t())
    assert finding.message.endswith("on the sample itself")
    assert pasted(finding.notes[0], x=torch.zeros(2, 3))["x"].stride() == (1, 2)
    [finding] = findings_of(lambda x: written(x, 5) if x.is_contiguous() else -x, torch.randn(3, 2).t())
    assert finding.message.endswith("when x is contiguous")


def test_a_constant_may_be_a_mask_but_hides_no_fault(capsys):
    tensorsan.check_against(torch.mul, lambda x, mask: x * (mask != 0), torch.randn(3), torch.ones(3))
    assert "unchecked: other values of mask" in capsys.readouterr().err
    [finding] = findings_of(lambda x: x.abs(), torch.ones(2), reference=torch.square)
    assert finding.kind == "reference-mismatch"
    [finding] = findings_of(lambda x: as_dense(x).clone(), torch.ones(2, 3))
    x = pasted(finding.notes[0], x=torch.ones(2, 3))["x"]
    assert not torch.equal(as_dense(x), x)


def test_ties_among_integers_may_be_broken_either_way():
    keys = torch.tensor([[3, 1, 3], [0, 2, 2]])
    tensorsan.check_against(lambda x: x.argmax(1), last_greatest, keys)
    assert findings_of(lambda x: x.argmin(1), keys, reference=lambda x: x.argmax(1))[0].kind == "reference-mismatch"


def test_a_long_sum_may_be_added_up_in_order():
    x = torch.randn(100_000)
    assert tensorsan.check_against(torch.sum, lambda x: float(x.numpy().cumsum()[-1:].sum()), x - x.mean()) is None


def test_a_function_for_inference_needs_no_gradient(capsys):
    def exp(x):
        out = x.clone()
        out.data.exp_()
        return out

    tensorsan.check_against(torch.exp, exp, torch.randn(2))
    assert "it has no backward of its own" in capsys.readouterr().err
    assert "gradient" in findings_of(exp, torch.randn(2, requires_grad=True), reference=torch.exp)[0].message


def test_the_backward_of_an_in_place_function_is_tried():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return written(grad, 1)

    assert findings_of(Twice.apply, torch.randn(2))[0].kind == "uninitialized-read"


def test_a_result_in_a_dataclass_is_looked_at():
    Result = dataclasses.make_dataclass("Result", ["out"])
    assert findings_of(lambda x: Result(written(x, 1)), torch.randn(2))[0].kind == "uninitialized-read"


def test_an_interrupted_check_leaves_no_process_behind():
    reader, writer = os.pipe()
    caller = os.getpid()

    def spin(x):
        os.kill(caller, signal.SIGUSR1)
        time.sleep(20)
        os.write(writer, b"alive")

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # A test runner may ignore SIGINT.
    with pytest.raises(KeyboardInterrupt):
        tensorsan.check(spin, torch.randn(2))
    signal.signal(signal.SIGUSR1, before)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
