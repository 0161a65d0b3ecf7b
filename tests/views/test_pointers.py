import ctypes

import pytest
import torch

from tensorsan import pointers


def floats(address, count):
    return (ctypes.c_float * count).from_address(address)


def test_temporaries_stay_alive_and_outputs_come_back():
    x, out = torch.arange(6.0).view(2, 3).t(), torch.zeros(3, 4)
    with pointers(x, x * 10, None, out=out[:, ::2]) as (px, py, nothing, pz):
        clutter = [torch.full((6,), -1.0) for _ in range(50)]
        floats(pz, 6)[:] = [a + b for a, b in zip(floats(px, 6), floats(py, 6), strict=True)]
    assert torch.equal(out[:, ::2], 11 * x) and not out[:, 1::2].any()
    assert nothing == 0 and all((tensor == -1).all() for tensor in clutter)


def test_contiguous_tensors_are_not_copied():
    x, out = torch.ones(4)[1:], torch.ones(3)
    with pointers(x, out=out) as addresses:
        assert addresses == (x.data_ptr(), out.data_ptr())


def test_outputs_start_with_their_values_and_may_be_inputs_too():
    a, weight = torch.ones(2, 2).t(), torch.nn.Parameter(torch.ones(2, 2).t())
    with pointers(a, out=[a, weight]) as (source, first, second):
        assert source == first
        floats(first, 4)[1] += 1
        floats(second, 4)[2] += 2
    assert a.tolist() == [[1, 2], [1, 1]] and weight.tolist() == [[1, 1], [3, 1]] and weight.is_leaf


def test_lazy_conjugates_are_resolved_both_ways():
    x, out = torch.tensor([1 + 2j]).conj(), torch.zeros(1, dtype=torch.complex64).conj()
    with pointers(x, out=out) as (px, pz):
        assert floats(px, 2)[:] == [1, -2]
        ctypes.memmove(pz, px, 8)
    assert out.tolist() == [1 - 2j]


def test_an_exception_copies_nothing_back():
    out = torch.zeros(2, 2).t()
    with pytest.raises(KeyError), pointers(out=out) as (address,):
        floats(address, 4)[0] = 1
        raise KeyError
    assert not out.any()


def test_autograd_learns_of_the_write():
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    with pointers(out=saved) as (address,):
        floats(address, 2)[0] = 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("inputs", "out", "error", "words"),
    [
        ([], torch.zeros(1).expand(3), ValueError, "share memory"),
        ([torch.empty(3, device="meta")], None, ValueError, "no memory"),
        ([3], None, TypeError, "not int"),
    ],
)
def test_refuses(inputs, out, error, words):
    with pytest.raises(error, match=words), pointers(*inputs, out=out):
        pytest.fail("the block ran")
