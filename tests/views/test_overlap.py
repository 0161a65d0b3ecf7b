import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan import overlap

BYTES = 4096
DTYPES = [torch.uint8, torch.float16, torch.float32, torch.int64, torch.complex128]


@st.composite
def layouts(draw):
    axes = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), max_size=4))
    return draw(st.sampled_from(DTYPES)), [n for n, _ in axes], [s for _, s in axes], draw(st.integers(0, 12))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(layouts(), layouts())
def test_agrees_with_the_bytes_that_torch_writes(first, second):
    memory = torch.zeros(BYTES, dtype=torch.uint8)
    views, marks = [], []
    for dtype, shape, strides, offset in (first, second):
        size = dtype.itemsize
        views.append(memory.view(dtype).as_strided(shape, strides, offset))
        places = torch.arange(BYTES).as_strided([*shape, size], [*(s * size for s in strides), 1], offset * size)
        marks.append(set(places.flatten().tolist()))
    assert overlap(*views) is bool(marks[0] & marks[1])


def test_interleaved_views_of_a_huge_tensor():
    x = torch.empty(20_000, 20_000, device="meta")
    assert not overlap(x[::2], x[1::2])
    assert not overlap(x[:, ::2], x.t()[1::2])
    assert not overlap(x[::2, :10_000:3], x[::3, 10_000::5])
    assert not overlap(x.diagonal(), x.diagonal(1))
    assert overlap(x[::7, ::11], x[5::13, 3::17])
    assert not overlap(x, torch.empty_like(x))


def test_one_buffer_under_two_storages():
    array = np.zeros(10, dtype=np.float32)
    a, b = torch.from_numpy(array[:6]), torch.from_numpy(array[5:])
    assert overlap(a, b) and not overlap(a, b[1:])
    assert overlap(array[::-3], a[3:4]) and not overlap(array[::-3], a[4:])


def test_unusual_tensors():
    values = torch.ones(2)
    sparse = torch.sparse_coo_tensor([[0, 2]], values, (3,), check_invariants=True)
    assert overlap(sparse, values) and not overlap(sparse, values.clone())
    z = torch.ones(3, dtype=torch.complex64)
    assert overlap(z.conj(), z.imag) and not overlap(z.real, z.imag)
    assert not overlap(values[:0], values)
    released = torch.ones(4)
    released.untyped_storage().resize_(0)
    assert not overlap(released, released)


def test_refuses_other_things():
    with pytest.raises(TypeError, match="not list"):
        overlap([1], torch.ones(1))
