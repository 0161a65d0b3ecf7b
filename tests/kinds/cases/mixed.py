"""Faults and look-alikes that cross several libraries or steps."""

import ctypes
import queue
import threading

import cffi
import numba
import numpy as np
import torch
from support import build
from support.cases import faulty, legal, noted

lib, ext, typed = build.plain(), build.extension(), build.cython_module()


def image(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(1)) + 1


@faulty("uninitialized-read", "a reduction in NumPy ... a float32[50] tensor with 2 elements that nothing has written")
def unwritten_tensor_summed_in_numpy(fixed):
    out = torch.empty(50)
    lib.fill(out.data_ptr(), 0, 50 if fixed else 48, 1)
    out.numpy().sum()  # CULPRIT


@faulty("uninitialized-read", "tolist() read out a float32[3] tensor that nothing has written")
def unwritten_tensor_listed(fixed):
    (torch.ones if fixed else torch.empty)(3).tolist()  # CULPRIT


@faulty("uninitialized-read", "aten::amax ... a float16[17, 8] tensor with 8 elements that nothing has written")
def ring_buffer_read_one_too_far(fixed):
    history = torch.empty(64, 8, dtype=torch.float16)
    for step in range(20):
        history[step] = step
        history[: step + (1 if fixed or step < 15 else 2)].amax(0).tolist()  # CULPRIT


@faulty("uninitialized-read", "aten::add_ computed with a float32[6] tensor with 3 elements that nothing has written")
def gradient_half_written(fixed):
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)
        backward = staticmethod(lambda ctx, grad: (ext.square if fixed else ext.square_half)(grad))

    weight = torch.nn.Parameter(image(6))
    Square.apply(weight).sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()  # CULPRIT
    weight.sum().item()


@faulty("bad-metadata", "tolist() read a float32[4] tensor whose storage has been released")
def released_storage_listed(fixed):
    x = image(4)
    x.untyped_storage().resize_(16 if fixed else 0)
    x.tolist()  # CULPRIT


@faulty("bad-metadata", "read a float32[4, 4] tensor whose storage has been released")
def parameter_released_before_backward(fixed):
    layer = torch.nn.Linear(4, 4)
    loss = layer(image(2, 4).requires_grad_()).sum()
    layer.weight.untyped_storage().resize_(64 if fixed else 0)
    loss.backward()  # CULPRIT


@faulty("lost-write", "Painter.paint wrote to a copy that nothing reads")
def array_of_a_temporary_copy(fixed):
    x = torch.zeros(4, 3, dtype=torch.float64)
    typed.Painter().paint(x[0].numpy() if fixed else x[:3, 0].contiguous().numpy(), 3)  # CULPRIT


@faulty("lost-write", "aten::mul_ wrote to a copy that nothing reads")
def converted_copy(fixed):
    x = torch.ones(4, dtype=torch.float32 if fixed else torch.float64)
    x.float().mul_(2)  # CULPRIT


@faulty("lost-write", "aten::zero_ wrote to a copy that nothing reads")
def masked_parameter(fixed):
    weight = torch.nn.Parameter(image(5, 5))
    weight.data[... if fixed else weight.abs() < 1.5].zero_()  # CULPRIT


@faulty("strides-ignored", "row_sums treats a transposed float32[7, 5] tensor (argument 1)")
def address_given_to_numba(fixed):
    @numba.extending.intrinsic
    def as_pointer(context, address):
        pointer = numba.types.CPointer(numba.float32)
        return pointer(address), lambda c, builder, _, args: builder.inttoptr(args[0], c.get_value_type(pointer))

    @numba.njit
    def row_sums(address, rows, columns):
        x, sums = numba.carray(as_pointer(address), (rows, columns)), np.zeros(rows)
        for row in range(rows):
            for column in range(columns):
                sums[row] += x[row, column]
        return sums

    x = image(5, 7).t()
    x = x.contiguous() if fixed else x
    row_sums(x.data_ptr(), 7, 5)  # CULPRIT


@faulty("strides-ignored", "row_sums treats a transposed float32[3, 9, 11] tensor (argument 1)")
def permuted_image_through_cffi(fixed):
    ffi = cffi.FFI()
    ffi.cdef("void row_sums(const float *, float *, int64_t, int64_t);")
    x, out = image(9, 11, 3).permute(2, 0, 1), torch.zeros(3)
    x = x.contiguous() if fixed else x
    pointers = [ffi.cast("float *", each.data_ptr()) for each in (x, out)]
    ffi.dlopen(build.plain_path()).row_sums(*pointers, 3, 99)  # CULPRIT


@faulty("strides-ignored", "strided_sums treats a strided float32[6, 5] tensor (argument 1)")
def only_the_row_stride_is_passed(fixed):
    x, out = image(6, 10)[:, ::2], torch.zeros(6)
    lib.strided_sums(x.data_ptr(), out.data_ptr(), 6, 5, x.stride(0), x.stride(1) if fixed else 1)  # CULPRIT


@noted("strides-ignored", "twice takes a transposed float32[6, 10] tensor (argument 2) in the order")
def transposed_output(fixed):
    x, out = image(6, 10), torch.zeros(6, 10) if fixed else torch.zeros(10, 6).t()
    lib.twice(x.data_ptr(), out.data_ptr(), 60)  # CULPRIT


@faulty("strides-ignored", "row_sums treats a transposed float32[3, 7] tensor (argument 1)")
def fortran_array_through_ndpointer(fixed):
    row_sums = ctypes.CDLL(build.plain_path()).row_sums
    row_sums.argtypes = [np.ctypeslib.ndpointer(np.float32)] * 2 + [ctypes.c_int64] * 2
    x = np.array(image(3, 7).numpy(), order="C" if fixed else "F")
    row_sums(x, np.zeros(3, np.float32), 3, 7)  # CULPRIT


@faulty("strides-ignored", "bound.square_backward treats a transposed float32[3, 5] tensor (argument 1)")
def gradient_of_a_transpose(fixed):
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)

        @staticmethod
        def backward(ctx, grad):
            return ext.square_backward(grad.contiguous() if fixed else grad, image(3, 5))  # CULPRIT

    Square.apply(image(3, 5).requires_grad_()).t().backward(image(5, 3))


@noted("write-outside-view", "fill wrote past the end of a float32[4, 8] view (argument 1)")
def head_of_a_cache_in_a_worker_thread(fixed):
    cache = image(4, 16, 8)

    def work():
        lib.fill(cache[1, 12:].data_ptr(), 0, 32 if fixed else 40, 0)  # CULPRIT

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@noted("write-outside-view", "fill wrote past the end of a float32[1000] view (argument 1)")
def far_inside_a_flat_parameter(fixed):
    flat = image(1_000_000)
    lib.fill(flat[1000:2000].data_ptr(), 10 if fixed else 500_000, 20 if fixed else 500_010, 0)  # CULPRIT


@faulty("use-after-free", "total read a float32[40] tensor that was freed")
def address_sent_to_another_thread(fixed):
    jobs, x = queue.Queue(), image(40)
    jobs.put((x if fixed else x * 2).data_ptr())

    def work():
        lib.total(jobs.get(), 0, 40)  # CULPRIT

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@faulty("use-after-free", "fill_kept wrote to a float32[8] tensor that was freed")
def gradient_after_zero_grad(fixed):
    weight = torch.nn.Parameter(image(8))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    (weight * weight).sum().backward()
    lib.keep(weight.grad.data_ptr())
    optimizer.zero_grad(set_to_none=not fixed)
    lib.fill_kept(8)  # CULPRIT


@faulty("undeclared-mutation", "reverse changed an int64[4] tensor that autograd saved")
def saved_indices_changed_by_numba(fixed):
    @numba.njit
    def reverse(values):
        values[:] = values[::-1].copy()

    rows, table = torch.tensor([0, 1, 1, 3]), image(4, 2).requires_grad_()
    loss = (table[rows] * image(4, 2)).sum()
    reverse((rows.clone() if fixed else rows).numpy())  # CULPRIT
    loss.backward()


@faulty("undeclared-mutation", "NumPy's sort changed a float32[2, 4] tensor that autograd saved")
def input_of_a_layer_sorted_in_place(fixed):
    x = image(2, 4)
    loss = torch.nn.Linear(4, 1)(x).sum()
    x.numpy().copy().sort(0) if fixed else x.numpy().sort(1)  # CULPRIT
    loss.backward()


@faulty("out-of-bounds-write", "bound.fill wrote just past the end of a float32[3, 5] tensor (argument 1)")
def batch_from_a_loader(fixed):
    (batch,) = torch.utils.data.DataLoader(image(3, 5), batch_size=3, num_workers=1)
    ext.fill(batch, 15 if fixed else 16)  # CULPRIT


@faulty("out-of-bounds-read", "look_up read 2,400 bytes before the start of a float32[10, 300] tensor (argument 1)")
def negative_label_in_numba(fixed):
    @numba.njit
    def look_up(table, label):
        return table[label, 0]

    look_up(image(10, 300).numpy(), 9 if fixed else -12)  # CULPRIT


@legal
def numpy_fills_and_masks_an_unwritten_tensor():
    x = torch.empty(8)
    np.multiply(np.ones(4, np.float32), 2, x.numpy()[:4])
    assert x.numpy().sum(where=np.arange(8) < 4) == x.numpy()[:4].sum() == 8
    assert x.tolist()[:4] == [2] * 4


@legal
def output_with_spare_capacity():
    assert torch.equal(ext.square_half(image(4, 6).t())[:3], image(4, 6).t()[:3] ** 2)


@legal
def array_of_a_copy_that_is_read_afterwards():
    x = torch.zeros(4, 3, dtype=torch.float64)
    column = x[:, 0].contiguous().numpy()
    typed.Painter().paint(column, 4)
    assert column.sum() == 4
    del column


@legal
def windows_diagonals_and_padded_rows():
    x = image(6, 6)
    for view in (x.flatten().unfold(0, 4, 2), x.diagonal().unsqueeze(0), x[1:5, 1:5], x.flip(0).t()):
        out = torch.empty(len(view))
        lib.strided_sums(view.data_ptr(), out.data_ptr(), *view.shape, *view.stride())
        assert torch.allclose(out, view.sum(1))
    typed.row_sums(x.numpy()[::-1, ::-2], np.empty(6, np.float32))


@legal
def weights_perturbed_and_averaged_through_data():
    model, average = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
    for _ in range(3):
        with torch.no_grad():
            target = average(image(2, 3))
        loss = (model(model(image(2, 3))) - target).square().sum()
        average.weight.data.lerp_(model.weight.data, 0.1)
        model.weight.data.clamp_(-9, 9)
        loss.backward()
        model.weight.data -= 0.01 * model.weight.grad


@legal
def one_workspace_cut_by_hand():
    workspace = torch.empty(256, dtype=torch.uint8)
    first = workspace[:64].view(torch.float32)
    lib.fill(first.data_ptr(), 0, 16, 1)
    lib.twice(workspace.data_ptr(), workspace.data_ptr() + 64, 16)
    assert workspace[:128].view(torch.float32).sum() == 48
