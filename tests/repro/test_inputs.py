"""A script's tensors are the ones that were recorded: torch itself runs what is spelled."""

import math
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.repro import spelling
from tensorsan.repro.build import Plan, build
from tensorsan.repro.code import Call, Code
from tensorsan.repro.program import buffers
from tensorsan.repro.render import Style, render
from tensorsan.repro.tape import Memory, Snapshot, Step, Tensor

QUICK = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def recorded(tensor, memory):
    data = bytes(tensor.untyped_storage().tolist())
    dtype, layout = str(tensor.dtype).removeprefix("torch."), (tuple(tensor.shape), tensor.stride())
    return Tensor(
        memory, dtype, tensor.element_size(), *layout, tensor.storage_offset(), len(data), snapshot=Snapshot(0, data)
    )


def program_of(*values, aliased=False):
    memory = Memory()
    args = tuple(recorded(value, memory) if isinstance(value, torch.Tensor) else value for value in values)
    return build(Plan((Step(1, None, "keep", Call(Code("keep"), args), None),), aliased=aliased))


def arguments_of(program):
    kept = []
    exec(render(program, Style()).text, {"keep": lambda *args: kept.extend(args)})
    return kept


def random_view(base, rng):
    view = base.permute(*rng.sample(range(base.dim()), base.dim()))
    for dim in reversed(range(view.dim())):
        start, step = rng.randrange(view.shape[dim]), rng.randint(1, 3)
        pick = rng.choice([slice(None), slice(None), start, slice(start, None), slice(start, None, step)])
        view = view[(slice(None),) * dim + (pick,)]
    if view.dim() and view.shape[0] > 2 and rng.random() < 0.2:
        view = view.unfold(0, 2, 1)
    return view.unsqueeze(-1).expand(*view.shape, 3) if rng.random() < 0.3 else view


def layout(tensor):
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, strides, tensor.storage_offset()


@QUICK
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers())
def test_any_view_keeps_its_layout_and_values(shape, seed):
    view = random_view(torch.arange(1, math.prod(shape) + 1).reshape(shape), random.Random(seed))
    program = program_of(view)
    (made,) = arguments_of(program)
    assert layout(made) == layout(view)
    assert torch.equal(made, view)
    for _, buffer in buffers(program):
        for simpler in () if buffer.rigid else (buffer.compact(), buffer.trimmed(0, 0), buffer.trimmed(1, 2)):
            names = {"torch": torch}
            exec("\n".join(spelling.tensor("x", simpler)), names)
            assert torch.equal(names["x"], view)


@QUICK
@given(st.integers())
def test_views_of_one_storage_stay_so(seed):
    base, rng = torch.arange(60.0).reshape(3, 4, 5), random.Random(seed)
    views = random_view(base, rng), random_view(base, rng)
    made = arguments_of(program_of(*views, aliased=True))
    assert list(map(layout, made)) == list(map(layout, views))
    assert all(map(torch.equal, made, views))
    assert made[0].untyped_storage().data_ptr() == made[1].untyped_storage().data_ptr()


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ],
)
@pytest.mark.parametrize("count", [1, 3, 9, 200])
def test_values_are_exact(dtype, count):
    tensor = torch.zeros(200, dtype=getattr(torch, dtype))
    generator = torch.Generator().manual_seed(count)
    tensor[torch.randperm(200, generator=generator)[:count]] = (torch.rand(count, generator=generator) * 99 + 1).to(
        tensor
    )
    if tensor.is_floating_point() or tensor.is_complex():
        tensor[5], tensor[6] = math.nan, -math.inf
    torch.testing.assert_close(arguments_of(program_of(tensor))[0], tensor, rtol=0, atol=0, equal_nan=True)


@QUICK
@given(st.recursive(st.text() | st.binary() | st.integers() | st.floats(allow_nan=False), st.lists, max_leaves=4))
def test_users_text_stays_text(value):
    assert arguments_of(program_of(value, {"{}\"'\\": (value,)})) == [value, {"{}\"'\\": (value,)}]
