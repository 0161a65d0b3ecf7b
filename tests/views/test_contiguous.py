import weakref

import pytest
import torch

from tensorsan import contiguous_, overlap


def matrix(dtype=torch.float32):
    return torch.randn(3, 4, dtype=dtype)


MAKERS = {
    "transposed": lambda: matrix().t(),
    "sliced": lambda: matrix()[1:, ::2],
    "expanded": lambda: torch.randn(3).expand(4, 3),
    "conjugated": lambda: matrix(torch.complex64).mH,
    "negated": lambda: matrix(torch.complex64).conj().imag,
    "channels last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "leaf": lambda: matrix().t().requires_grad_(),
    "inference": torch.inference_mode()(lambda: matrix().t()),
}


@pytest.mark.parametrize("referred_to", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_same_object_same_values(name, referred_to):
    tensor = MAKERS[name]()
    tensor.note = "mine"
    reference = weakref.ref(tensor) if referred_to else lambda: tensor
    values, requires_grad = tensor.tolist(), tensor.requires_grad
    contiguous_(tensor, tensor)
    assert reference() is tensor and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    assert (tensor.tolist(), tensor.requires_grad, tensor.note) == (values, requires_grad, "mine")


def test_contiguous_tensors_stay_where_they_are():
    base = matrix().requires_grad_()
    computed, row = base * 2, base.detach()[1]
    places = computed.data_ptr(), row.data_ptr()
    contiguous_(computed, row)
    assert (computed.data_ptr(), row.data_ptr()) == places


def test_other_views_keep_the_old_memory():
    base = torch.zeros(3, 4)
    view = base.t()
    contiguous_(view)
    view.add_(1)
    assert not overlap(view, base) and base.sum() == 0


@pytest.mark.parametrize("referred_to", [False, True])
def test_a_former_view_gets_right_gradients(referred_to):
    view, weight = torch.zeros(3, 4)[:, 1:].t(), torch.ones(3, 3, requires_grad=True)
    reference = weakref.ref(view) if referred_to else None
    contiguous_(view)
    scale = torch.arange(9.0).view(3, 3)
    (view.add_(weight) * scale).sum().backward()
    assert torch.equal(weight.grad, scale), reference


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
        lambda p: torch.optim.Adam(p, lr=0.1, foreach=True),
        lambda p: torch.optim.AdamW(p, lr=0.1, fused=True),
    ],
    ids=["sgd", "adam", "fused adamw"],
)
def test_a_parameter_trains_on_to_the_same_values(optimizer):
    def train(move):
        torch.manual_seed(0)
        weight, target = torch.nn.Parameter(matrix().t()), torch.randn(4, 3)
        stepper = optimizer([weight])
        for step in range(6):
            stepper.zero_grad(set_to_none=False)
            (weight - target).square().sum().backward()
            if move and step == 2:
                contiguous_(weight)
                assert weight.is_contiguous() and weight.grad.is_contiguous()
            stepper.step()
        return weight

    torch.testing.assert_close(train(move=True), train(move=False))


def test_between_forward_and_backward():
    weight = torch.nn.Parameter(matrix().t())
    loss = weight.square().sum()
    contiguous_(weight)
    loss.backward()
    assert torch.equal(weight.grad, 2 * weight) and weight.grad.is_contiguous()


def test_a_non_leaf_is_refused_before_anything_moves():
    plain, computed = matrix().t(), matrix().requires_grad_().t()
    with pytest.raises(RuntimeError, match=r"argument 2 .* TBackward0.*t = t.contiguous\(\)"):
        contiguous_(plain, computed)
    assert not plain.is_contiguous()


@pytest.mark.parametrize("value", [None, [torch.ones(1)], torch.eye(2).to_sparse()])
def test_refuses(value):
    with pytest.raises(TypeError, match=r"contiguous_\(\) takes"):
        contiguous_(value)
