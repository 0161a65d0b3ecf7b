"""undeclared-mutation."""

import os

import numpy as np
import scipy.linalg.blas
import scipy.ndimage
import torch
from support import build
from support.cases import faulty, legal, noted, unchecked

lib, ext = build.plain(), build.extension()


@torch.library.custom_op("cases::clamped", mutates_args=())
def clamped(x: torch.Tensor, in_place: bool) -> torch.Tensor:
    return (x if in_place else x.clone()).clamp_(max=2).sum()


def saved_by_a_product(x):
    weight = torch.ones(x.shape, requires_grad=True)
    return (x * weight).sum()


@faulty("undeclared-mutation", "bound::scaled changed `x`, a float32[5] tensor that its schema calls read-only")
def read_only_argument(fixed):
    (torch.ops.bound.scaled_ if fixed else torch.ops.bound.scaled)(torch.ones(5))  # CULPRIT


@faulty("undeclared-mutation", "cases::clamped changed `x`, a float32[5] tensor that its schema calls read-only")
def operator_written_in_python(fixed):
    clamped(torch.arange(5.0), not fixed)  # CULPRIT


@faulty("undeclared-mutation", "native code changed a float32[6] tensor that autograd saved")
def saved_input_through_an_address(fixed):
    x = torch.ones(6)
    loss = saved_by_a_product(x.clone() if fixed else x)
    lib.fill(x.data_ptr(), 0, 6, 2)  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "bound.fill changed a float32[6] tensor that autograd saved")
def saved_output(fixed):
    y = torch.ones(6, requires_grad=True).exp()
    ext.fill(y.detach().clone() if fixed else y, 6)  # CULPRIT
    y.sum().backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[6] tensor that autograd saved")
def assignment_to_a_numpy_view(fixed):
    x = torch.ones(6)
    loss = saved_by_a_product(x)
    array = x.numpy().copy() if fixed else x.numpy()
    array[2] = 5  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "NumPy's multiply changed a float32[6] tensor that autograd saved")
def batch_buffer_that_is_reused(fixed):
    batch = np.ones(6, np.float32)
    loss = saved_by_a_product(torch.tensor(batch) if fixed else torch.from_numpy(batch))
    batch *= 2  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "NumPy's clip changed a float32[6] tensor that autograd saved")
def numpy_function_with_out(fixed):
    batch = np.arange(6, dtype=np.float32)
    loss = saved_by_a_product(torch.from_numpy(batch))
    np.clip(batch, 1, 2, out=None if fixed else batch)  # CULPRIT
    loss.backward()


@legal
def changes_that_backward_never_sees():
    table = torch.ones(2, 6)
    loss = saved_by_a_product(table[0])
    lib.fill(table[1].data_ptr(), 0, 6, 2)  # Another row.
    lib.fill(table[0].data_ptr(), 0, 6, 3)  # Put back before backward.
    lib.fill(table[0].data_ptr(), 0, 6, 1)
    loss.backward()
    abandoned = saved_by_a_product(table)
    lib.fill(table.data_ptr(), 0, 12, 4)
    saved_by_a_product(table).backward()
    assert abandoned.requires_grad


@legal
def buffers_refilled_each_step():
    batch, layer = np.zeros((4, 3), np.float32), torch.nn.Linear(3, 3)
    for step in range(5):
        batch[:] = step
        layer(layer(torch.from_numpy(batch))).sum().backward()
        layer.weight.data.add_(layer.weight.grad, alpha=-0.01)
        lib.fill(layer.weight.data_ptr(), 0, 1, step)


@legal
def running_statistics_between_two_forwards():
    norm = torch.nn.BatchNorm1d(3)
    logged = norm.running_mean.numpy()
    (norm(torch.randn(4, 3)).sum() + norm(torch.randn(4, 3)).sum()).backward()
    assert logged.any()


@legal
def workspace_filled_in_each_forward():
    workspace = torch.zeros(4)

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            lib.twice(x.data_ptr(), workspace.data_ptr(), 4)
            ctx.save_for_backward(workspace)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    for step in range(4):
        y = Scale.apply(torch.full((4,), float(step), requires_grad=True)).sum()
        if step % 2:
            y.backward()


@faulty("undeclared-mutation", "NumPy's shuffle changed a float32[9] tensor that autograd saved")
def shuffled_by_numpy(fixed):
    x = torch.arange(9.0)
    loss = (x * torch.ones(9, requires_grad=True)).sum()
    array = (x.clone() if fixed else x).numpy()
    np.random.default_rng(0).shuffle(array)  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "something changed a float32[4] tensor that autograd saved")
def unseen_write_to_a_lent_array(fixed):
    array = np.ones(4, np.float32)
    x = torch.tensor(array) if fixed else torch.from_numpy(array)  # CULPRIT
    loss = (x * torch.ones(4, requires_grad=True)).sum()
    memoryview(array)[0] = 5
    loss.backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[3000000] tensor that autograd saved")
def end_of_a_large_saved_tensor(fixed):
    x = torch.ones(3_000_000)
    loss = (x * torch.ones(1, requires_grad=True)).sum()
    (x.clone() if fixed else x).numpy()[-5:] = 7  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "scipy's correlate1d changed a float32[3, 3] tensor that autograd saved")
def filtered_in_place_by_scipy(fixed):
    x = torch.rand(3, 3)
    loss, image = (x * torch.ones(3, requires_grad=True)).sum(), x.numpy()
    scipy.ndimage.gaussian_filter(image, 1, output=None if fixed else image)  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "a routine of scipy changed a float32[9] tensor that autograd saved")
def scaled_in_place_by_blas(fixed):
    x = torch.rand(9)
    loss, vector = (x * torch.ones(9, requires_grad=True)).sum(), x.numpy()
    scipy.linalg.blas.sscal(2, vector.copy() if fixed else vector)  # CULPRIT
    loss.backward()


def function(backward):
    """A custom function that saves its input."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return backward(ctx.saved_tensors[0], grad)

    return Custom.apply


@legal
def saved_for_the_shape_alone():
    functional = torch.nn.functional
    for use in (
        lambda x: functional.max_pool2d(x, 2) + functional.avg_pool2d(x, 2) + functional.adaptive_avg_pool2d(x, 2),
        lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"),
        lambda x: functional.conv2d(x, torch.ones(1, 1, 2, 2)),
        lambda x: x.gather(2, torch.zeros(2, 1, 1, 4, dtype=torch.int64)),
        function(lambda x, grad: grad.reshape(x.shape) * 2),
    ):
        x = torch.rand(2, 1, 4, 4, requires_grad=True)
        loss = use(x).sum()
        x.detach().numpy()[:] = 5
        loss.backward()


@faulty("undeclared-mutation", "aten::mul_ changed a float32[20] tensor that autograd saved")
def change_that_keeps_each_sign(fixed):
    y = torch.randn(20, requires_grad=True).relu()
    y.data.mul_(3 if fixed else -3)  # CULPRIT
    y.sum().backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[50, 8] tensor that autograd saved")
def column_that_the_loss_leaves_out(fixed):
    x = torch.ones(50, 8)
    loss = (x * torch.ones(8, requires_grad=True))[:, :-1].sum()
    x.numpy()[:, -1 if fixed else -2] = -5  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[4, 3] tensor that autograd saved")
def strided_view_in_a_custom_function(fixed):
    x = torch.ones(4, 6, requires_grad=True)
    loss = function(lambda x, grad: grad * x[0])(x[:, ::2]).sum()
    x.detach().numpy()[1 if fixed else 0] = 5  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "aten::add_ changed a float32[4] tensor that autograd saved")
def gradient_that_is_added_to_a_buffer(fixed):
    x, main_grad = torch.ones(4, requires_grad=True), torch.zeros(4)
    loss = function(lambda x, grad: (main_grad.add_(grad * x), grad)[1])(x.clone() if fixed else x).sum()
    x.data.add_(1)  # CULPRIT
    loss.backward()
    assert not fixed or main_grad.tolist() == [1] * 4


@faulty("undeclared-mutation", "aten::zero_ changed a float32[2, 4] tensor that autograd saved")
def both_factors_cleared(fixed):
    x = torch.ones(2, 4, requires_grad=True)
    loss = (x[0] * torch.ones(4)).addcmul(x[0], x[1]).prod() + (x * x).sum()
    (x.clone() if fixed else x).data.zero_()  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed an int64[2] tensor that autograd saved")
def indices_of_a_sparse_gradient(fixed):
    indices = torch.tensor([1, 2])
    loss = torch.nn.Embedding(5, 3, sparse=True)(indices.clone() if fixed else indices).sum()
    indices.numpy()[0] = 4  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "aten::add_ changed a float32[4] tensor that autograd saved")
def changed_by_a_hook_during_backward(fixed):
    x = torch.ones(4, requires_grad=True)
    y = x.square().clone()
    y.register_hook(lambda grad: ((x.clone() if fixed else x).data.add_(1), grad)[1])  # CULPRIT
    y.sum().backward()


@faulty("undeclared-mutation", "native code changed a float32[2, 3] tensor that autograd saved")
def batch_in_shared_memory(fixed):
    x = torch.ones(2, 3).share_memory_()
    loss = (torch.ones(3, requires_grad=True) * x).abs().sum()
    target = x.clone() if fixed else x
    lib.fill(target.data_ptr(), 0, 3, 2)  # CULPRIT
    loss.backward()
    assert x[0, 0] == (1 if fixed else 2)


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[4096, 1024] tensor that autograd saved")
def one_row_of_a_large_saved_tensor(fixed):
    x = torch.ones(4096, 1024)
    loss = (x * torch.ones(1024, requires_grad=True)).sum()
    (x.clone() if fixed else x).numpy()[100] = 5  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[66560, 1024] tensor that autograd saved")
def one_element_of_a_tensor_too_large_to_copy(fixed):
    x = torch.ones(65 << 10, 1024)
    loss = (x @ torch.ones(1024, requires_grad=True)).sum()
    x.numpy()[33_333, 7] = 1 if fixed else 5  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "aten::fill_ changed a float32[1] tensor that autograd saved")
def first_of_very_many_saved_tensors(fixed):
    inputs, state = [torch.ones(1) for _ in range(6000)], torch.ones(1, requires_grad=True)
    for x in inputs:
        state = state * x
    inputs[0].data.fill_(1 if fixed else 2)  # CULPRIT
    state.backward()


@faulty("undeclared-mutation", "an assignment through NumPy changed a float32[2] tensor that autograd saved")
def first_of_many_slices_of_one_storage(fixed):
    sequence, state = torch.ones(500, 2), torch.ones(2, requires_grad=True)
    for x in sequence:
        state = state * x
    sequence.numpy()[0] = 1 if fixed else 2  # CULPRIT
    state.sum().backward()


@legal
@unchecked("share one storage")
def more_slices_than_are_searched():
    weight, sequence = torch.ones(1, requires_grad=True), torch.ones(2100, 1)
    losses = [weight * x for x in sequence]
    sequence.data.fill_(1)
    losses[0].backward()


@legal
@unchecked("affected no gradient")
def harmless_change_in_every_step():
    batch = np.zeros((1, 4, 4), np.float32)
    for step in range(12):
        loss = torch.nn.functional.avg_pool2d(torch.from_numpy(batch).requires_grad_(), 2).sum()
        batch[:] = step + 1
        loss.backward()


@noted("undeclared-mutation", "aten::add_ changed a float32[4] tensor that autograd saved")
def backward_that_cannot_be_repeated():
    x = torch.ones(4, requires_grad=True)
    loss = function(lambda x, grad: (os.kill(os.getpid(), 0), grad)[1])(x).sum()
    x.data.add_(1)  # CULPRIT
    loss.backward()


@noted("undeclared-mutation", "aten::add_ changed a float32[4] tensor that autograd saved")
def backward_with_noise():
    x = torch.ones(4, requires_grad=True)
    loss = function(lambda x, grad: grad * int.from_bytes(os.urandom(3), "little"))(x).sum()
    x.data.add_(1)  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "aten::add_ changed a float32[4] tensor that autograd saved")
def backward_that_raises_on_the_changed_values(fixed):
    x = torch.zeros(4, requires_grad=True)
    loss = function(lambda x, grad: grad[x.long()])(x).sum()
    x.data.add_(0 if fixed else 9)  # CULPRIT
    try:
        loss.backward()
    except IndexError:
        os.kill(os.getpid(), 0)  # A copy of the process must not get this far.
