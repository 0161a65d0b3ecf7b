"""strides-ignored, where the address reaches native code inside another object."""

import dataclasses
import types

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from support import own_memory
from support.cases import faulty, legal
from support.kit import ramp

ext = own_memory.holders()


@dataclasses.dataclass(slots=True)
class Slotted:
    data: int
    rows: int
    columns: int


@faulty("strides-ignored", "safetensors.TensorSpec treats a transposed float32[4, 3]", "np.ascontiguousarray")
def saving_a_transposed_array(fixed):
    table = ramp(3, 4).t().numpy()
    return safetensors.numpy.save({"table": np.ascontiguousarray(table) if fixed else table})  # CULPRIT


@faulty("strides-ignored", "safetensors.TensorSpec treats ... float64[3, 2]")
def saving_some_columns(fixed):
    table = np.arange(12.0).reshape(3, 4)[:, :2]
    safetensors.numpy.save({"first": np.ones(3), "table": table.copy() if fixed else table})  # CULPRIT


@faulty("strides-ignored", "safetensors.TensorSpec treats a transposed float32[3, 3]")
def saving_a_square_and_its_transpose(fixed):
    square = ramp(3, 3).numpy()
    safetensors.numpy.save({"encoder": square, "decoder": square.T.copy() if fixed else square.T})  # CULPRIT


@legal
def saving_what_comes_out_right():
    square, x = ramp(3, 3).numpy(), ramp(3, 4).t()
    square.T.ctypes.data  # noqa: B018
    arrays = {
        "square": square,
        "symmetric": np.asfortranarray(square + square.T),
        "row": square[:1].T,
        "rows": square[1:],
    }
    loaded = safetensors.numpy.load(safetensors.numpy.save(arrays))
    assert all((loaded[name] == array).all() for name, array in arrays.items())
    if hasattr(safetensors, "TensorSpec"):  # In the order of memory, on purpose.
        safetensors.TensorSpec(dtype="float32", shape=[3, 4], data_ptr=x.data_ptr(), data_len=x.nbytes)
    return safetensors.torch.save({"x": x.contiguous()})


@faulty("strides-ignored", "holders.row_sums treats a transposed float32[4, 3] tensor")
def in_a_field_of_a_native_object(fixed):
    x, sums = ramp(3, 4).t(), torch.zeros(4)
    x = x.contiguous() if fixed else x
    described = {"x": ext.Matrix(x.data_ptr(), 4, 3)}
    ext.row_sums(described, sums.data_ptr())  # CULPRIT


@faulty("strides-ignored", "holders.row_sums treats ... float32[4, 2] tensor")
def in_an_attribute(fixed):
    x, sums = ramp(4, 3)[:, :2], torch.zeros(4)
    x = x.contiguous() if fixed else x
    ext.row_sums({"x": types.SimpleNamespace(data=x.data_ptr(), rows=4, columns=2)}, sums.data_ptr())  # CULPRIT


@faulty("strides-ignored", "holders.row_sums treats a transposed float32[4, 3] tensor")
def in_a_slot(fixed):
    x, sums = ramp(3, 4).t(), torch.zeros(4)
    x = x.contiguous() if fixed else x
    ext.row_sums({"x": Slotted(x.data_ptr(), 4, 3)}, sums.data_ptr())  # CULPRIT


@legal
def objects_that_have_the_strides():
    for x in (ramp(3, 4).t(), ramp(4, 4).t(), ramp(4, 3)[:, :2]):
        sums, fields = torch.zeros(4), (x.data_ptr(), *x.shape, *x.stride())
        named = types.SimpleNamespace(**dict(zip(("data", "rows", "columns", "down", "across"), fields, strict=True)))
        ext.row_sums({"x": ext.Matrix(*fields)}, sums.data_ptr())
        ext.row_sums({"x": named}, sums.data_ptr())
        assert torch.equal(sums, 2 * x.sum(1))


@legal
def object_with_an_address_that_the_call_does_not_use():
    x, other, sums = ramp(4, 3), ramp(3, 4).t(), torch.zeros(4)
    described = types.SimpleNamespace(data=x.data_ptr(), rows=4, columns=3, other=other.data_ptr())
    ext.row_sums({"x": described}, sums.data_ptr())
    return sums
