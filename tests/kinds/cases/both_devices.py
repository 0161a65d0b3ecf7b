"""Each kind that the CPU and CUDA both have, by the same kernels on both. docs/cuda.md says why verdicts differ."""

import contextlib
import ctypes

import torch
from support import kit
from support.cases import DEVICE, faulty, legal, noted, setups
from support.kit import ramp, stream, zeros

DEVICES = ["cpu", "cuda"]

lib = kit.imagekit()


# ---- Overruns


@faulty("out-of-bounds-write", "paint... wrote just past the end of a float32[30, 40] tensor")
def overrun_by_unguarded_tile_rows(fixed):
    image = zeros(30, 40)
    lib.paint(image.data_ptr(), 30, 40, fixed, stream())  # CULPRIT
    return image.sum()


@faulty("out-of-bounds-write", "shift... wrote 8 bytes before the start of a float64[77] tensor")
def overrun_before_the_start(fixed):
    x, out = ramp(77, dtype=torch.float64), zeros(77, dtype=torch.float64)
    lib.shift(x.data_ptr(), out.data_ptr(), 77, 0 if fixed else -1, stream())  # CULPRIT
    return out.sum()


@faulty("out-of-bounds-write", "threshold... wrote just past the end of a bool[33] tensor")
def overrun_of_a_mask_by_one_byte(fixed):
    x, mask = -ramp(34), zeros(34 if fixed else 33, dtype=torch.bool)
    lib.threshold(x.data_ptr(), mask.data_ptr(), 34, stream())  # CULPRIT
    return mask.sum()


@faulty("out-of-bounds-write", "clear wrote ... past the end of a float16[90] tensor", on="cpu")
@faulty("out-of-bounds-write", "cudaMemsetAsync wrote just past the end of a float16[90] tensor", on="cuda")
def overrun_by_a_memset_of_the_wrong_width(fixed):
    halves = torch.ones(90, dtype=torch.float16, device=DEVICE)
    lib.clear(halves.data_ptr(), 90 * (2 if fixed else 4), stream())  # CULPRIT
    return halves.sum()


@faulty("out-of-bounds-write", "decay_table... wrote just past the end of a float32[48] tensor")
def overrun_through_a_pointer_table(fixed):
    parts = [ramp(64), ramp(64 if fixed else 48), ramp(64)]
    table = torch.tensor([part.data_ptr() for part in parts], device=DEVICE)
    lib.decay_table(table.data_ptr(), 3, 64, stream())  # CULPRIT
    return torch.cat(parts).sum()


@faulty("out-of-bounds-write", "square wrote ... past the end of a float32[100] tensor", on="cpu")
@faulty("out-of-bounds-write", "square_kernel wrote just past the end of a float32[100] tensor", on="cuda")
def overrun_in_backward(fixed):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[::2] * 2

        @staticmethod
        def backward(ctx, grad):
            dense, out = grad.repeat(2), zeros(200 if fixed else 100)
            lib.square(dense.data_ptr(), out.data_ptr(), 200, stream())  # CULPRIT
            return out

    x = ramp(200).requires_grad_()
    Square.apply(x).sum().backward()
    return x.grad.sum()


@faulty("out-of-bounds-read", "transfer read ... past the end of a float32[50] tensor (argument 2)", on="cpu")
@faulty("out-of-bounds-read", "cudaMemcpyAsync read just past the end of a float32[50] tensor", on="cuda")
def read_past_the_end_by_a_copy(fixed):
    source, target = ramp(50), zeros(64)
    lib.transfer(target.data_ptr(), source.data_ptr(), 4 * (50 if fixed else 64), stream())  # CULPRIT
    return target.sum()


@faulty("out-of-bounds-read", "total read just past the end of a float32[50] tensor (argument 1)", on="cpu")
def kernel_reads_one_element_too_many(fixed):
    """Redzones do not show reads, so CUDA needs --exact or check() for this."""
    x, out = ramp(51 if fixed else 50), zeros(1)
    lib.total(x.data_ptr(), out.data_ptr(), 51, stream())  # CULPRIT on cpu
    return out.shape


@legal
def address_arithmetic_on_the_whole_tensor():
    flat, x = zeros(96), ramp(32)
    for part in range(3):
        lib.square(x.data_ptr(), flat.data_ptr() + 128 * part, 32, stream())
    return flat.sum()


# ---- Lifetimes


@faulty("use-after-free", "blend read a float32[99] tensor that was freed", on="cpu")
@faulty("use-after-free", "blend_kernel was given the address of a float32[99] tensor that was freed", on="cuda")
@setups("default", "keep-going")
def freed_input_inside_a_struct(fixed):
    a, b, out = ramp(99), ramp(99, dtype=torch.float64), zeros(99)
    kept = b.float()
    lib.blend(a.data_ptr(), kept.data_ptr() if fixed else b.float().data_ptr(), out.data_ptr(), 99, stream())  # CULPRIT
    return out.sum()


@faulty("use-after-free", "square_remembered read a float32[8, 8] tensor that was freed", on="cpu")
@faulty("use-after-free", "square_kernel was given the address of a float32[8, 8] tensor that was freed", on="cuda")
def freed_after_the_extension_cached_it(fixed):
    layer, out = torch.nn.Linear(8, 8, device=DEVICE), zeros(64)
    lib.remember(layer.weight.data_ptr())
    layer.weight.data = ramp(8, 8)
    if fixed:
        lib.remember(layer.weight.data_ptr())
    lib.square_remembered(out.data_ptr(), 64, stream())  # CULPRIT
    return out.sum()


@faulty("use-after-free", "square wrote to a float32[16] tensor that was moved", on="cpu")
@faulty("use-after-free", "square_kernel was given the address of a float32[16] tensor that was moved", on="cuda")
@setups("default", "expandable")
def moved_by_resize(fixed):
    buffer, x = zeros(16), ramp(16)
    address = buffer.data_ptr()
    buffer.resize_(5000).zero_()
    lib.square(x.data_ptr(), buffer.data_ptr() if fixed else address, 16, stream())  # CULPRIT
    return buffer.sum()


@faulty("use-after-free", "square_remembered read a float32[8, 8] tensor that was freed", on="cpu")
@faulty("use-after-free", "square_kernel was given the address of a float32[8, 8] tensor that was freed", on="cuda")
def moved_by_a_conversion_of_the_module(fixed):
    layer, out = torch.nn.Linear(8, 8, device=DEVICE), zeros(64)
    lib.remember(layer.weight.data_ptr())
    if not fixed:
        layer.double()
    lib.square_remembered(out.data_ptr(), 64, stream())  # CULPRIT
    return out.shape


@faulty("use-after-free", "decay_table read a float32[32] tensor that was freed", on="cpu")
@faulty("use-after-free", "decay_table_kernel was given the address of a float32[32] tensor that was freed", on="cuda")
def freed_entries_of_a_pointer_table(fixed):
    columns = [ramp(32, 2)[:, 0] for _ in range(3)]
    kept = [column.contiguous() for column in columns]
    addresses = [part.data_ptr() for part in kept] if fixed else [column.contiguous().data_ptr() for column in columns]
    table = torch.tensor(addresses, device=DEVICE)
    lib.decay_table(table.data_ptr(), 3, 32, stream())  # CULPRIT
    return torch.cat(kept).sum()


@faulty("use-after-free", "decay_many read a float32[20] tensor that was freed", on="cpu")
@faulty("use-after-free", "decay_many_kernel wrote to a float32[20] tensor that was freed", on="cuda")
def freed_slot_of_a_large_struct(fixed):
    parts = [ramp(20) for _ in range(3)]
    addresses = (ctypes.c_void_p * 3)(*(part.data_ptr() for part in parts))
    if not fixed:
        parts.pop()
    lib.decay_many(addresses, 3, 20, stream())  # CULPRIT
    return torch.cat(parts).sum()


@legal
def stale_slots_that_are_not_used():
    for count in (5, 2):
        parts = [ramp(20) for _ in range(count)]
        lib.decay_many((ctypes.c_void_p * count)(*(part.data_ptr() for part in parts)), count, 20, stream())
    parts = [ramp(20) for _ in range(3)]
    table = torch.tensor([part.data_ptr() for part in parts], device=DEVICE)
    while parts:
        lib.decay_table(table.data_ptr(), len(parts), 20, stream())
        last = parts.pop()
    return last.sum()


# ---- Views


@faulty("write-outside-view", "square wrote outside a float32[24] view (argument 2)", severity="warning")
@noted("strides-ignored", "square_kernel is given a strided float32[24] tensor (its argument 2)", on="cuda")
def column_written_as_dense(fixed):
    matrix, x = zeros(24, 5), ramp(24)
    target = zeros(24) if fixed else matrix[:, 2]
    lib.square(x.data_ptr(), target.data_ptr(), 24, stream())  # CULPRIT
    return target.sum()


@noted("write-outside-view", "paint wrote past the end of a float32[20, 32] view (argument 1)")
def cache_slot_overrun(fixed):
    cache = zeros(4, 20, 32)
    lib.paint(cache[1].data_ptr(), 20, 32, fixed, stream())  # CULPRIT
    return cache.sum()


@noted("write-outside-view", "shift wrote before the start of a float64[100] view (argument 2)")
def write_before_a_slice(fixed):
    flat, x = zeros(300, dtype=torch.float64), ramp(100, dtype=torch.float64)
    lib.shift(x.data_ptr(), flat[100:200].data_ptr(), 100, 0 if fixed else -2, stream())  # CULPRIT
    return flat.sum()


@faulty("write-outside-view", "shift wrote before the start of a float64[100] view (argument 2)")
def operator_writes_before_its_slice(fixed):
    @torch.library.custom_op("both::shift", mutates_args=("out",))
    def shift(x: torch.Tensor, out: torch.Tensor) -> None:
        lib.shift(x.data_ptr(), out.data_ptr(), 100, 0 if fixed else -2, stream())  # CULPRIT

    flat = zeros(300, dtype=torch.float64)
    shift(ramp(100, dtype=torch.float64), flat[100:200])
    return flat.sum()


@noted("write-outside-view", "square wrote past the end of a float32[8] view (argument 2)")
def address_of_an_element_or_a_row():
    ring, table, x = zeros(40), zeros(6, 8), ramp(24)
    lib.square(x.data_ptr(), ring[3].data_ptr(), 24, stream())
    lib.square(x.data_ptr(), table[2].data_ptr(), 24, stream())  # CULPRIT
    return ring.sum() + table.sum()


@noted("write-outside-view", "square wrote outside a float32[3, 5] view (argument 2)")
@noted("strides-ignored", "square_kernel is given a strided float32[3, 5] tensor (its argument 2)", on="cuda")
def padding_of_pitched_rows():
    rows, x = zeros(3, 8)[:, :5], ramp(3, 8)
    lib.square(x.data_ptr(), rows.data_ptr(), 24, stream())  # CULPRIT
    return rows.sum()


@legal
def first_row_and_whole_tensor_share_an_address():
    matrix, x = zeros(4, 16), ramp(64)
    whole = matrix.data_ptr()
    lib.square(x.data_ptr(), matrix[0].data_ptr(), 16, stream())
    lib.square(x.data_ptr(), whole, 64, stream())
    return matrix.sum()


# ---- Strides


@faulty("strides-ignored", "flip treats a strided float32[20, 30] tensor (argument 1)", on="cpu")
@faulty("strides-ignored", "flip_kernel does not follow the strides of a strided float32[20, 30]", on="cuda")
def crop_read_as_dense(fixed):
    crop, out = ramp(40, 50)[5:25, 10:40], zeros(20, 30)
    source = crop.contiguous() if fixed else crop
    lib.flip(source.data_ptr(), out.data_ptr(), 20, 30, stream())  # CULPRIT
    return out[3]


@faulty("out-of-bounds-read", "square read ... past the end ... (argument 1)", on="cpu")
@faulty("strides-ignored", "square_kernel does not follow the strides of an expanded float32[90]", on="cuda")
def expanded_gradient_read_as_dense(fixed):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            grad, out = grad.contiguous() if fixed else grad, zeros(90)
            lib.square(grad.data_ptr(), out.data_ptr(), 90, stream())  # CULPRIT
            return out

    x = ramp(90).requires_grad_()
    Square.apply(x).sum().backward()
    return x.grad.sum()


@noted("strides-ignored", "flip takes a channels-last float32[2, 3, 6, 7] tensor (argument 1) in the order", on="cpu")
@noted("strides-ignored", "flip_kernel is given a channels-last float32[2, 3, 6, 7] tensor (its argument 1)", on="cuda")
def channels_last_read_as_rows(fixed):
    batch, out = (
        ramp(2, 3, 6, 7).to(memory_format=torch.contiguous_format if fixed else torch.channels_last),
        zeros(2, 3, 6, 7),
    )
    lib.flip(batch.data_ptr(), out.data_ptr(), 36, 7, stream())  # CULPRIT
    return out[0, 0]


@faulty("strides-ignored", "pitched treats a strided float32[12, 20] tensor (argument 1)", on="cpu")
@faulty("strides-ignored", "pitched_kernel does not follow the strides of a strided float32[12, 20]", on="cuda")
def only_the_row_stride_is_passed(fixed):
    source, out = ramp(12, 40)[:, :20] if fixed else ramp(12, 40)[:, ::2], zeros(12, 20)
    lib.pitched(source.data_ptr(), out.data_ptr(), 12, 20, source.stride(0), stream())  # CULPRIT
    return out[1]


@noted("strides-ignored", "degrees takes a transposed int64[2, 5] tensor (argument 1) in the order", on="cpu")
@noted("strides-ignored", "degrees_kernel is given a transposed int64[2, 5] tensor (its argument 1)", on="cuda")
def transposed_edge_list(fixed):
    edges, degree = torch.tensor([[0, 1], [0, 2], [3, 1], [2, 3], [0, 3]], device=DEVICE).t(), zeros(4)
    edges = edges.contiguous() if fixed else edges
    lib.degrees(edges.data_ptr(), degree.data_ptr(), 5, stream())  # CULPRIT
    return degree


@noted("strides-ignored", "flip takes a transposed float32[24, 24] tensor (argument 1) in the order", on="cpu")
@noted("strides-ignored", "flip_kernel is given a transposed float32[24, 24] tensor (its argument 1)", on="cuda")
def square_matrix_transposed(fixed):
    source, out = ramp(24, 24) if fixed else ramp(24, 24).t(), zeros(24, 24)
    lib.flip(source.data_ptr(), out.data_ptr(), 24, 24, stream())  # CULPRIT
    return out[0]


@noted("strides-ignored", "square takes a channels-last float32[2, 3, 4, 5] tensor (argument 1) in the order", on="cpu")
@noted("strides-ignored", "square_kernel is given a channels-last float32[2, 3, 4, 5] ... (its argument 1)", on="cuda")
def operator_pairs_two_layouts_in_memory_order(fixed):
    @torch.library.custom_op("both::squared", mutates_args=())
    def squared(x: torch.Tensor) -> torch.Tensor:
        out = torch.zeros_like(x) if fixed else zeros(*x.shape)
        lib.square(x.data_ptr(), out.data_ptr(), x.numel(), stream())  # CULPRIT
        return out

    return squared(ramp(2, 3, 4, 5).to(memory_format=torch.channels_last))[0, 0]


@faulty("strides-ignored", "product treats a transposed float32[4, 5] tensor (argument 2)", on="cpu")
@faulty("strides-ignored", "product_kernel does not follow the strides of a transposed float32[4, 5]", on="cuda")
def transposed_weight_in_a_product(fixed):
    x, weight, out = ramp(3, 4), ramp(5, 4).t(), zeros(3, 5)
    weight = weight.contiguous() if fixed else weight
    lib.product(x.data_ptr(), weight.data_ptr(), out.data_ptr(), 3, 5, 4, stream())  # CULPRIT
    return out


@faulty("strides-ignored", "product treats a transposed float32[3, 4] tensor (argument 1)", on="cpu")
@faulty("strides-ignored", "product_kernel does not follow the strides of a transposed float32[3, 4]", on="cuda")
def layout_printed_and_then_ignored(fixed):
    x, weight, out = ramp(4, 3).t(), ramp(4, 5), zeros(3, 5)
    x = x.contiguous() if fixed else x
    print(x.stride())
    lib.product(x.data_ptr(), weight.data_ptr(), out.data_ptr(), 3, 5, 4, stream())  # CULPRIT
    return out


@legal
def kernel_that_follows_strides():
    sums = []
    for source in (
        ramp(9, 14).t(),
        ramp(20, 20).t(),
        ramp(28, 27)[::2, ::3],
        ramp(1, 9).expand(14, 9),
        ramp(14, 1).expand(14, 9),
    ):
        out = zeros(*source.shape)
        lib.gather_2d(source.data_ptr(), out.data_ptr(), *source.shape, *source.stride(), stream())
        sums.append(torch.equal(out, source))
    return sums


@legal
def sum_over_a_permutation():
    x, out = (ramp(60, 50).sin() * 100).t(), zeros(1)
    lib.total(x.data_ptr(), out.data_ptr(), x.numel(), stream())
    return out


@noted("strides-ignored", "flip takes a transposed float32[9, 6] tensor (argument 1) in the order", on="cpu")
def caller_who_knows_the_layout():
    x, out = ramp(6, 9).t(), zeros(6, 9)
    lib.flip(x.data_ptr(), out.data_ptr(), x.shape[1], x.shape[0], stream())  # CULPRIT on cpu
    return out.t()


@noted("strides-ignored", "flip takes a channels-last float32[2, 3, 4, 5] tensor (argument 1) in the order", on="cpu")
def caller_who_checks_for_channels_last():
    x, out = ramp(2, 3, 4, 5).to(memory_format=torch.channels_last), zeros(40, 3)
    assert x.is_contiguous(memory_format=torch.channels_last)
    lib.flip(x.data_ptr(), out.data_ptr(), 40, 3, stream())  # CULPRIT on cpu
    return out


@legal
def padded_rows_with_their_pitch():
    source, out = ramp(12, 32)[:, :20], zeros(12, 20)
    lib.pitched(source.data_ptr(), out.data_ptr(), 12, 20, source.stride(0), stream())
    return out.sum()


@noted("strides-ignored", "sums_across takes a transposed float32[4, 4] tensor (argument 1) in the order", on="cpu")
@noted("strides-ignored", "sums_across_kernel is given a transposed float32[4, 4] tensor (its argument 1)", on="cuda")
def square_matrix_stored_by_column():
    x, out = ramp(4, 4).t(), zeros(4)
    lib.sums_across(x.data_ptr(), out.data_ptr(), 4, 4, stream())  # CULPRIT
    assert torch.equal(out, x.sum(1))


@legal
def kernel_for_matrices_stored_by_column():
    x, out = ramp(5, 3).t(), zeros(3)
    lib.sums_across(x.data_ptr(), out.data_ptr(), 3, 5, stream())
    assert torch.equal(out, x.sum(1))


# ---- Element types


@faulty("dtype-mismatch", "square takes argument 1 as `c_float *`, but is given a float64[8] tensor")
def doubles_declared_as_floats(fixed):
    x, out = ramp(8, dtype=torch.float32 if fixed else torch.float64), zeros(8)
    floats = ctypes.POINTER(ctypes.c_float)
    lib.square(ctypes.cast(x.data_ptr(), floats), out.data_ptr(), 8, stream())  # CULPRIT
    return out


@legal
def floats_cleared_as_bytes():
    x = ramp(8)
    lib.clear(ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_uint8)), x.nbytes, stream())
    return x


# ---- Mutation


@faulty("undeclared-mutation", "both::square changed `x`, a float32[10] tensor that its schema calls read-only")
def python_operator_with_a_wrong_schema(fixed):
    @torch.library.custom_op("both::square", mutates_args=("x",) if fixed else ())
    def square(x: torch.Tensor) -> None:
        lib.square(x.data_ptr(), x.data_ptr(), x.numel(), stream())

    x = ramp(10)
    square(x)  # CULPRIT
    return x


@faulty("undeclared-mutation", "native code changed a float32[12] tensor that autograd saved")
def saved_output_changed(fixed):
    x = ramp(12).requires_grad_()
    y = (x / 12).exp()
    target = y.detach().clone() if fixed else y
    lib.square(target.data_ptr(), target.data_ptr(), 12, stream())  # CULPRIT
    y.sum().backward()
    return x.grad


@faulty("undeclared-mutation", "aten::mul_ changed a float32[8] tensor that autograd saved")
def saved_input_changed_through_data(fixed):
    x, weight = ramp(8), ramp(8).requires_grad_()
    loss = (x * weight).sum()
    (x.clone() if fixed else x).data.mul_(2)  # CULPRIT
    loss.backward()
    return weight.grad


@legal
def saved_input_reused_after_backward():
    x, weight = ramp(8), ramp(8).requires_grad_()
    (x * weight).sum().backward()
    lib.square(x.data_ptr(), x.data_ptr(), 8, stream())
    return x + weight.grad


# ---- Uninitialized memory


def padded(is_fixed=False):
    x = zeros(5, 8) if is_fixed else torch.empty(5, 8, device=DEVICE)
    x[:3] = 1
    return x


@faulty("uninitialized-read", "total computed with a float32[1] tensor that nothing has written")
def accumulator_never_zeroed(fixed):
    x, out = ramp(50), zeros(1) if fixed else torch.empty(1, device=DEVICE)
    lib.total(x.data_ptr(), out.data_ptr(), 50, stream())  # CULPRIT
    return out.item()


@faulty("uninitialized-read", "histogram ... memory that nothing had written, in or for an int32[4] tensor", on="cpu")
@faulty("uninitialized-read", "histogram computed with an int32[4] tensor that nothing has written", on="cuda")
def histogram_never_zeroed(fixed):
    labels = torch.arange(40, dtype=torch.int32, device=DEVICE) % 4
    counts = (torch.zeros if fixed else torch.empty)(4, dtype=torch.int32, device=DEVICE)
    lib.histogram(labels.data_ptr(), counts.data_ptr(), 40, stream())  # CULPRIT
    return counts.max().item()


@faulty("uninitialized-read", "square ... a float32[80] tensor with 16 elements that nothing has written")
def kernel_reads_a_half_filled_buffer(fixed):
    x, middle, out = ramp(80), torch.empty(80, device=DEVICE), zeros(80)
    lib.square(x.data_ptr(), middle.data_ptr(), 80 if fixed else 64, stream())
    lib.square(middle.data_ptr(), out.data_ptr(), 80, stream())  # CULPRIT
    return out.sum()


@faulty("uninitialized-read", "aten::sum ... a float32[20, 8] tensor with 32 elements that nothing has written")
def unwritten_rows_summed_on_the_host(fixed):
    image = torch.empty(20, 8, device=DEVICE)
    lib.paint(image.data_ptr(), 20 if fixed else 16, 8, 1, stream())
    return image.cpu().sum()  # CULPRIT


@faulty("uninitialized-read", "aten::linear computed with a bfloat16[3] tensor ...that nothing has written")
def module_left_empty(fixed):
    layer = torch.nn.Linear(6, 3, device="meta", dtype=torch.bfloat16).to_empty(device=DEVICE)
    torch.nn.init.ones_(layer.weight)
    if fixed:
        torch.nn.init.zeros_(layer.bias)
    return layer(ramp(2, 6).bfloat16()).sum()  # CULPRIT


@legal
def convolution_gradients_given_only_a_shape():
    for dims in (1, 2, 3):
        x, weight = (torch.ones(n, 2, *[size] * dims, device=DEVICE) for n, size in ((1, 5), (2, 3)))
        grad = torch.ones(1, 2, *[3] * dims, device=DEVICE)
        of_weight = getattr(torch.nn.grad, f"conv{dims}d_weight")(x, weight.shape, grad)
        of_input = getattr(torch.nn.grad, f"conv{dims}d_input")(x.shape, weight, grad)
        assert of_weight.sum().item() == of_input.sum().item() == 4 * 9**dims


@faulty("uninitialized-read", "aten::convolution_backward computed with a float32[1, 2, 5] tensor", on="cpu")
@noted("uninitialized-read", "aten::convolution_backward ... a float32[1, 2, 5] tensor", on="cuda")
def convolution_gradient_of_an_unwritten_input(fixed):
    x = (torch.zeros if fixed else torch.empty)(1, 2, 5, device=DEVICE)
    torch.nn.grad.conv1d_weight(x, (2, 2, 3), torch.ones(1, 2, 3, device=DEVICE)).sum().item()  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[8, 4] tensor with 8 elements that nothing has written")
def unwritten_rows_converted_first(fixed):
    out = torch.empty(8, 4, dtype=torch.float16, device=DEVICE)
    out[: 8 if fixed else 6] = 1
    return out.float().sum()  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[64] tensor with 2 elements that nothing has written")
def unwritten_rows_joined_first(fixed):
    x, out = ramp(32), torch.empty(32, device=DEVICE)
    lib.square(x.data_ptr(), out.data_ptr(), 32 if fixed else 30, stream())
    return torch.cat([out, x]).sum()  # CULPRIT


@faulty("uninitialized-read", "aten::sum ... a bool[70] tensor with 6 elements that nothing has written", on="cpu")
@faulty("uninitialized-read", "aten::sum ... a bool[70] tensor with ... elements that nothing has written", on="cuda")
def tail_of_a_mask_unwritten(fixed):
    x, mask = ramp(70), torch.empty(70, dtype=torch.bool, device=DEVICE)
    lib.threshold(x.data_ptr(), mask.data_ptr(), 70 if fixed else 64, stream())
    return mask.sum()  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[32] tensor with 2 elements that nothing has written")
def unwritten_at_a_late_step(fixed):
    x = ramp(32)
    for step in range(30):
        out = torch.empty(32, device=DEVICE)
        lib.square(x.data_ptr(), out.data_ptr(), 32 if fixed or step != 21 else 30, stream())
        total = out.sum().item()  # CULPRIT
    return total


@faulty("uninitialized-read", "aten::mul ... a float32[5, 8] tensor with 16 elements that nothing has written")
def read_out_lines_later(fixed):
    y = padded(fixed) * 2  # CULPRIT
    return (y.relu() @ ramp(8)).sum().item()


@faulty("uninitialized-read", "aten::matmul ... a float32[5, 8] tensor with 16 elements that nothing has written")
def backward_from_it(fixed):
    weight = ramp(8).requires_grad_()
    scores = padded(fixed) @ weight  # CULPRIT
    scores.sum().backward()


@legal
def shape_probed():
    return torch.nn.Linear(8, 3, device=DEVICE)(torch.empty(2, 8, device=DEVICE)).relu().argmax(1).shape


@noted("uninitialized-read", "aten::matmul ... 16 elements ... the program may use", on="cuda")
def tail_of_a_cache_masked():
    scores = padded() @ ramp(8)  # CULPRIT on cuda
    return scores.masked_fill(torch.arange(5, device=DEVICE) >= 3, 0).sum().item()


@noted("uninitialized-read", "aten::mul ... 16 elements that nothing has written, and the program may use", on="cuda")
def padding_cut_off():
    return (padded() * 2)[:3].sum().item(), ((padded() > 0) & (ramp(5, 1) < -1)).sum().item()  # CULPRIT on cuda


@noted("uninitialized-read", "square computed with a float32[5, 8] tensor ..., and the program may use", on="cuda")
def kernel_runs_over_padding():
    x, out = padded(), zeros(5, 8)
    lib.square(x.data_ptr(), out.data_ptr(), 40, stream())  # CULPRIT on cuda
    return out[:3].sum().item()


@noted("uninitialized-read", "aten::add ... 16 elements that nothing has written, and the program may use", on="cuda")
def result_overwritten():
    first, second, x = padded() + 1, padded() + 1, ramp(40)  # CULPRIT on cuda
    first.zero_()
    lib.square(x.data_ptr(), second.data_ptr(), 40, stream())
    return first.sum().item(), second.sum().item()


@legal
def cache_that_is_filled_as_it_goes():
    cache, moved, total = torch.empty(8, 16, device=DEVICE), torch.empty(8, 16, device=DEVICE), zeros(1)
    for step in range(3):
        x = ramp(16)
        lib.square(x.data_ptr(), cache[step].data_ptr(), 16, stream())
        lib.copy(cache.data_ptr(), moved.data_ptr(), 128, stream())
        lib.total(moved.data_ptr(), total.data_ptr(), 16 * (step + 1), stream())
    return total, cache.clone()[:3].sum(), cache.cpu()[:3].sum(), cache[torch.tensor([0, 2], device=DEVICE)].sum()


@legal
def empty_tensors_that_torch_fills():
    a, b, c = (torch.empty(6, 6, device=DEVICE) for _ in range(3))
    a[:3], a[3:] = 1, 2
    torch.addmm(b, a, a, beta=0, out=c)
    b[torch.arange(6, device=DEVICE)] = c
    return b.sum() + torch.empty(5, device=DEVICE).fill_(2).sum()


@legal
def written_rows_taken_after_a_conversion():
    cache = torch.empty(8, 4, dtype=torch.float16, device=DEVICE)
    cache[:5] = 1
    return cache.float()[:5].sum()


# ---- Indices


@faulty("index-out-of-range", "aten::embedding ... indices[1] = 4, but the table, ... has 4 rows", on="cuda")
@faulty("index-out-of-range", "aten::embedding_dense_backward ... indices[1] = 4, but the table has 4 rows", on="cpu")
def token_beyond_the_table(fixed):
    """On the CPU, torch checks the lookup itself, but not its backward."""
    table, tokens = ramp(4, 2), torch.tensor([1, 3 if fixed else 4], device=DEVICE)
    with contextlib.suppress(IndexError):
        torch.nn.functional.embedding(tokens, table)  # CULPRIT on cuda
    return torch.ops.aten.embedding_dense_backward(ramp(2, 2), tokens, 4, -1, False)  # CULPRIT on cpu


@legal
def indices_at_the_limits():
    x, index = ramp(4, 5, 6), torch.tensor([-4, 3], device=DEVICE)
    labels, mask = torch.tensor([4, -100, 0, 1], device=DEVICE), ramp(4, 5) > 18
    return (
        x[index].sum(),
        x[mask, index.abs() + 1].sum(),
        x[..., torch.tensor([5, -6])].sum(),
        x.take(torch.tensor([119, -120], device=DEVICE)),
        x[:0, index].shape,
        torch.nn.functional.nll_loss(x[..., 0], labels),
        torch.tensor(3.0, device=DEVICE).gather(0, torch.tensor(0, device=DEVICE)),
    )


# ---- Metadata


@faulty("bad-metadata", "aten::mul read a float32[32] tensor whose storage has been released")
def storage_released_too_early(fixed):
    shard = ramp(32)
    shard.untyped_storage().resize_(128 if fixed else 0)
    return (shard * 2).sum()  # CULPRIT


@legal
def storage_released_and_restored():
    shard = ramp(32)
    shard.untyped_storage().resize_(0)
    other = torch.zeros_like(shard)
    shard.untyped_storage().resize_(128)
    return shard.copy_(other + 1).sum()


# ---- Lost writes


@faulty("overlapping-write", "aten::copy_ wrote to a float32[6, 3] tensor that overlaps its input `src`")
def columns_shifted_in_place(fixed):
    x = ramp(24).view(6, 4)
    x[:, :2] = x[:, 2:]
    x[:, 1:] = x[:, :-1].clone() if fixed else x[:, :-1]  # CULPRIT
    return x


@faulty("lost-write", "aten::fill_ wrote to a copy that nothing reads")
def write_to_an_indexed_copy(fixed):
    x = zeros(6, 4)
    x[slice(0, 2) if fixed else torch.tensor([0, 1], device=DEVICE)].fill_(1)  # CULPRIT
    return x.sum()


@faulty("lost-write", "aten::copy_ wrote to a copy that nothing reads")
def chained_assignment(fixed):
    x = ramp(6)
    (x if fixed else x[x > 2])[0] = 7  # CULPRIT
    return x


@legal
def copies_that_are_changed_and_used():
    x, rows = ramp(4, 3), torch.tensor([0, 2], device=DEVICE)
    x[rows] += 1
    x[rows] = x[rows].mul_(2)
    x.reshape(-1).add_(1)
    return x[rows].clamp_(0, 5).sum() + x.t().contiguous().neg_().sum().item()


# ---- Wild addresses


@faulty("wild-access", "square wrote to a null pointer", on="cpu")
@faulty("wild-access", "square_kernel failed: an illegal memory access was encountered", on="cuda")
def null_output(fixed):
    x, out = ramp(10), zeros(10 if fixed else 0)
    lib.square(x.data_ptr(), out.data_ptr(), 10, stream())  # CULPRIT
    return x.sum()


@faulty("wild-access", "square read a float32[10] tensor's address cut to 32 bits", on="cpu")
@faulty("wild-access", "square_kernel failed: an illegal memory access was encountered", on="cuda")
def address_cut_to_32_bits(fixed):
    x = ramp(10)
    address = x.data_ptr() if fixed else ctypes.c_int(x.data_ptr()).value
    lib.square(address, x.data_ptr(), 10, stream())  # CULPRIT
    return x.sum()


@legal
def null_input_that_is_never_followed():
    nothing, out = zeros(0), zeros(1)
    lib.total(nothing.data_ptr(), out.data_ptr(), 0, stream())
    return out
