"""usage: bugs.py NAME [--fixed]. Each function has one bug."""

import ctypes
import threading

import kit
import torch
from kit import FIXED, expect, ramp, stream, zeros

lib, ops = kit.library(), torch.ops.imagekit


@expect("out-of-bounds-write")
def overrun_by_unguarded_tile_rows():
    image = zeros(30, 40)
    lib.paint(image.data_ptr(), 30, 40, FIXED, stream())  # CULPRIT
    return image.sum()


@expect("out-of-bounds-write")
def overrun_before_the_start():
    x, out = ramp(77, dtype=torch.float64), zeros(77, dtype=torch.float64)
    lib.shift(x.data_ptr(), out.data_ptr(), 77, 0 if FIXED else -1, stream())  # CULPRIT
    return out.sum()


@expect("out-of-bounds-write")
def overrun_of_a_mask_by_one_byte():
    x, mask = -ramp(34), zeros(34 if FIXED else 33, dtype=torch.bool)
    lib.threshold(x.data_ptr(), mask.data_ptr(), 34, stream())  # CULPRIT
    return mask.sum()


@expect("out-of-bounds-write")
def overrun_that_jumps_into_a_bystander():
    where = torch.tensor([3, 9 if FIXED else 60_000], device="cuda")
    marks, weights = zeros(100, dtype=torch.int16), ramp(50_000)
    lib.mark(where.data_ptr(), marks.data_ptr(), 2, stream())  # CULPRIT
    return marks.sum() + weights.sum()


@expect("out-of-bounds-write")
def overrun_that_jumps_into_free_memory():
    where = torch.tensor([3, 9 if FIXED else 40_000], device="cuda")
    marks = zeros(100, dtype=torch.int16)
    lib.mark(where.data_ptr(), marks.data_ptr(), 2, stream())  # CULPRIT
    return marks.sum()


@expect("out-of-bounds-write")
def overrun_of_a_large_tensor():
    image = zeros(1001, 600)
    lib.paint(image.data_ptr(), 1001, 600, FIXED, stream())  # CULPRIT
    return image.sum()


@expect("out-of-bounds-write")
def overrun_by_a_memset_of_the_wrong_width():
    halves = torch.ones(90, dtype=torch.float16, device="cuda")
    lib.clear(halves.data_ptr(), 90 * (2 if FIXED else 4), stream())  # CULPRIT
    return halves.sum()


@expect("out-of-bounds-write")
def overrun_through_a_pointer_table():
    parts = [ramp(64), ramp(64 if FIXED else 48), ramp(64)]
    table = torch.tensor([part.data_ptr() for part in parts], device="cuda")
    lib.decay_table(table.data_ptr(), 3, 64, stream())  # CULPRIT
    return torch.cat(parts).sum()


@expect("out-of-bounds-write")
def overrun_of_an_operators_own_output():
    return ops.squared(ramp(400)[:301], 0 if FIXED else 3, 64).sum()  # CULPRIT


@expect("out-of-bounds-write")
def overrun_in_backward():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[::2] * 2

        @staticmethod
        def backward(ctx, grad):
            dense, out = grad.repeat(2), zeros(200 if FIXED else 100)
            lib.square(dense.data_ptr(), out.data_ptr(), 200, stream())  # CULPRIT
            return out

    x = ramp(200).requires_grad_()
    Square.apply(x).sum().backward()
    return x.grad.sum()


@expect("out-of-bounds-read")
def read_past_the_end_by_a_copy():
    source, target = ramp(50), zeros(64)
    lib.transfer(target.data_ptr(), source.data_ptr(), 4 * (50 if FIXED else 64), stream())  # CULPRIT
    return target.sum()


@expect("use-after-free")
def freed_input_inside_a_struct():
    a, b, out = ramp(99), ramp(99, dtype=torch.float64), zeros(99)
    kept = b.float()
    lib.blend(a.data_ptr(), kept.data_ptr() if FIXED else b.float().data_ptr(), out.data_ptr(), 99, stream())  # CULPRIT
    return out.sum()


@expect("use-after-free")
def freed_after_the_extension_cached_it():
    layer, out = torch.nn.Linear(8, 8, device="cuda"), zeros(64)
    lib.remember(layer.weight.data_ptr())
    layer.weight.data = ramp(8, 8)
    if FIXED:
        lib.remember(layer.weight.data_ptr())
    lib.square_remembered(out.data_ptr(), 64, stream())  # CULPRIT
    return out.sum()


@expect("use-after-free")
def moved_by_resize():
    buffer, x = zeros(16), ramp(16)
    address = buffer.data_ptr()
    buffer.resize_(5000).zero_()
    lib.square(x.data_ptr(), buffer.data_ptr() if FIXED else address, 16, stream())  # CULPRIT
    return buffer.sum()


@expect("use-after-free")
def freed_entries_of_a_pointer_table():
    columns = [ramp(32, 2)[:, 0] for _ in range(3)]
    kept = [column.contiguous() for column in columns]
    addresses = [part.data_ptr() for part in kept] if FIXED else [column.contiguous().data_ptr() for column in columns]
    table = torch.tensor(addresses, device="cuda")
    lib.decay_table(table.data_ptr(), 3, 32, stream())  # CULPRIT
    return torch.cat(kept).sum()


@expect("use-after-free")
def freed_slot_of_a_large_struct():
    parts = [ramp(20) for _ in range(3)]
    addresses = (ctypes.c_void_p * 3)(*(part.data_ptr() for part in parts))
    if not FIXED:
        parts.pop()
    lib.decay_many(addresses, 3, 20, stream())  # CULPRIT
    return torch.cat(parts).sum()


@expect("use-after-free")
def freed_input_of_a_graph():
    static, out, graph = ramp(40), zeros(40), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lib.square(static.data_ptr(), out.data_ptr(), 40, stream())
    static = static.copy_(ramp(40) * 2) if FIXED else ramp(40) * 2
    graph.replay()  # CULPRIT
    return out.sum()


@expect("use-after-free")
def freed_while_torch_reads_it_on_a_side_stream():
    side, batch = torch.cuda.Stream(), ramp(500)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        doubled = batch * 2
    if FIXED:
        batch.record_stream(side)
    del batch  # CULPRIT
    following = zeros(500)
    side.synchronize()
    return doubled.sum() + following.sum()


@expect("use-after-free")
def freed_prefetched_batch():
    side, out = torch.cuda.Stream(), zeros(300)
    for step in range(2):
        with torch.cuda.stream(side):
            batch = torch.full((300,), step + 1.0).pin_memory().cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        if FIXED:
            batch.record_stream(torch.cuda.current_stream())
        lib.square(batch.data_ptr(), out.data_ptr(), 300, stream())  # CULPRIT
        del batch  # CULPRIT
    return out.sum()


@expect("write-outside-view")
def column_written_as_dense():
    matrix, x = zeros(24, 5), ramp(24)
    target = zeros(24) if FIXED else matrix[:, 2]
    lib.square(x.data_ptr(), target.data_ptr(), 24, stream())  # CULPRIT
    return target.sum()


@expect("write-outside-view:note")
def cache_slot_overrun():
    cache = zeros(4, 20, 32)
    lib.paint(cache[1].data_ptr(), 20, 32, FIXED, stream())  # CULPRIT
    return cache.sum()


@expect("write-outside-view:note")
def write_before_a_slice():
    flat, x = zeros(300, dtype=torch.float64), ramp(100, dtype=torch.float64)
    lib.shift(x.data_ptr(), flat[100:200].data_ptr(), 100, 0 if FIXED else -2, stream())  # CULPRIT
    return flat.sum()


@expect("write-outside-view")
def operator_writes_before_its_slice():
    @torch.library.custom_op("scenario::shift", mutates_args=("out",))
    def shift(x: torch.Tensor, out: torch.Tensor) -> None:
        lib.shift(x.data_ptr(), out.data_ptr(), 100, 0 if FIXED else -2, stream())  # CULPRIT

    flat = zeros(300, dtype=torch.float64)
    shift(ramp(100, dtype=torch.float64), flat[100:200])
    return flat.sum()


@expect("strides-ignored:note")
def crop_read_as_dense():
    crop, out = ramp(40, 50)[5:25, 10:40], zeros(20, 30)
    source = crop.contiguous() if FIXED else crop
    lib.flip(source.data_ptr(), out.data_ptr(), 20, 30, stream())  # CULPRIT
    return out[3]


@expect("strides-ignored:note")
def expanded_gradient_read_as_dense():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            grad, out = grad.contiguous() if FIXED else grad, zeros(90)
            lib.square(grad.data_ptr(), out.data_ptr(), 90, stream())  # CULPRIT
            return out

    x = ramp(90).requires_grad_()
    Square.apply(x).sum().backward()
    return x.grad.sum()


@expect("strides-ignored:note")
def channels_last_read_as_rows():
    batch, out = (
        ramp(2, 3, 6, 7).to(memory_format=torch.contiguous_format if FIXED else torch.channels_last),
        zeros(2, 3, 6, 7),
    )
    lib.flip(batch.data_ptr(), out.data_ptr(), 36, 7, stream())  # CULPRIT
    return out[0, 0]


@expect("strides-ignored:note")
def only_the_row_stride_is_passed():
    source, out = ramp(12, 40)[:, :20] if FIXED else ramp(12, 40)[:, ::2], zeros(12, 20)
    lib.pitched(source.data_ptr(), out.data_ptr(), 12, 20, source.stride(0), stream())  # CULPRIT
    return out[1]


@expect("strides-ignored:note")
def transposed_edge_list():
    edges, degree = torch.tensor([[0, 1], [0, 2], [3, 1], [2, 3], [0, 3]], device="cuda").t(), zeros(4)
    edges = edges.contiguous() if FIXED else edges
    lib.degrees(edges.data_ptr(), degree.data_ptr(), 5, stream())  # CULPRIT
    return degree


@expect("strides-ignored:note")
def square_matrix_transposed():
    source, out = ramp(24, 24) if FIXED else ramp(24, 24).t(), zeros(24, 24)
    lib.flip(source.data_ptr(), out.data_ptr(), 24, 24, stream())  # CULPRIT
    return out[0]


@expect("strides-ignored:note")
def operator_pairs_two_layouts_in_memory_order():
    @torch.library.custom_op("scenario::squared", mutates_args=())
    def squared(x: torch.Tensor) -> torch.Tensor:
        out = torch.zeros_like(x) if FIXED else zeros(*x.shape)
        lib.square(x.data_ptr(), out.data_ptr(), x.numel(), stream())  # CULPRIT
        return out

    return squared(ramp(2, 3, 4, 5).to(memory_format=torch.channels_last))[0, 0]


@expect("strides-ignored:note")
def output_made_by_empty_like():
    return ops.flipped(ramp(9, 14).t(), FIXED)[0]  # CULPRIT


@expect("strides-ignored:note")
def storage_offset_ignored():
    return ops.squared_from_storage(ramp(6, 11)[2], FIXED)  # CULPRIT


@expect("undeclared-mutation")
def argument_used_as_scratch():
    return ops.squared_via_scratch(ramp(10), FIXED)  # CULPRIT


@expect("undeclared-mutation")
def python_operator_with_a_wrong_schema():
    @torch.library.custom_op("scenario::square", mutates_args=("x",) if FIXED else ())
    def square(x: torch.Tensor) -> None:
        lib.square(x.data_ptr(), x.data_ptr(), x.numel(), stream())  # CULPRIT

    x = ramp(10)
    square(x)  # CULPRIT
    return x


@expect("undeclared-mutation")
def saved_output_changed():
    x = ramp(12).requires_grad_()
    y = (x / 12).exp()
    target = y.detach().clone() if FIXED else y
    lib.square(target.data_ptr(), target.data_ptr(), 12, stream())  # CULPRIT
    y.sum().backward()
    return x.grad


@expect("uninitialized-read")
def accumulator_never_zeroed():
    x, out = ramp(50), zeros(1) if FIXED else torch.empty(1, device="cuda")
    lib.total(x.data_ptr(), out.data_ptr(), 50, stream())  # CULPRIT
    return out.item()  # CULPRIT


@expect("uninitialized-read")
def histogram_never_zeroed():
    labels = torch.arange(40, dtype=torch.int32, device="cuda") % 4
    counts = (torch.zeros if FIXED else torch.empty)(4, dtype=torch.int32, device="cuda")
    lib.histogram(labels.data_ptr(), counts.data_ptr(), 40, stream())  # CULPRIT
    return counts.max().item()  # CULPRIT


@expect("uninitialized-read:note")
def kernel_reads_a_half_filled_buffer():
    x, middle, out = ramp(80), torch.empty(80, device="cuda"), zeros(80)
    lib.square(x.data_ptr(), middle.data_ptr(), 80 if FIXED else 64, stream())
    lib.square(middle.data_ptr(), out.data_ptr(), 80, stream())  # CULPRIT
    return out.sum()


@expect("uninitialized-read")
def unwritten_rows_summed_on_the_host():
    image = torch.empty(20, 8, device="cuda")
    lib.paint(image.data_ptr(), 20 if FIXED else 16, 8, 1, stream())
    return image.cpu().sum()  # CULPRIT


@expect("uninitialized-read")
def module_left_empty():
    layer = torch.nn.Linear(6, 3, device="meta", dtype=torch.bfloat16).to_empty(device="cuda")
    torch.nn.init.ones_(layer.weight)
    if FIXED:
        torch.nn.init.zeros_(layer.bias)
    return layer(ramp(2, 6).bfloat16()).sum()  # CULPRIT


@expect("index-out-of-range")
def token_beyond_the_vocabulary():
    embedding = torch.nn.Embedding.from_pretrained(ramp(101 if FIXED else 100, 4))
    return embedding(torch.tensor([[5, 7], [100, 2]], dtype=torch.int32, device="cuda")).sum()  # CULPRIT


@expect("index-out-of-range")
def label_of_minus_one():
    labels = torch.tensor([2, -100, -1], device="cuda")
    return torch.nn.functional.cross_entropy(ramp(3, 5), labels.clamp(min=0) if FIXED else labels)  # CULPRIT


@expect("index-out-of-range")
def pixel_label_255():
    labels = torch.tensor([[[0, 255], [1, 2]]], device="cuda")
    return torch.nn.CrossEntropyLoss(ignore_index=255 if FIXED else -100)(ramp(1, 3, 2, 2), labels)  # CULPRIT


@expect("index-out-of-range")
def gather_along_the_wrong_dimension():
    return ramp(3, 9).gather(-1 if FIXED else 0, torch.full((3, 1), 8, device="cuda"))  # CULPRIT


@expect("index-out-of-range")
def scatter_past_the_last_class():
    return zeros(2, 4).scatter_(1, torch.tensor([[0], [3 if FIXED else 4]], device="cuda"), 1.0)  # CULPRIT


@expect("index-out-of-range")
def assignment_through_a_later_dimension():
    grid = zeros(9, 3)
    grid[:, torch.tensor([0, -3 if FIXED else -4], device="cuda")] = 1  # CULPRIT
    return grid.sum()


@expect("bad-metadata")
def storage_released_too_early():
    shard = ramp(32)
    shard.untyped_storage().resize_(128 if FIXED else 0)
    return (shard * 2).sum()  # CULPRIT


@expect("bad-metadata")
def operator_returns_a_longer_tensor():
    return ops.shortened(ramp(10), 8 if FIXED else 4000).numel()  # CULPRIT


@expect("wild-access")
def null_output():
    x, out = ramp(10), zeros(10 if FIXED else 0)
    lib.square(x.data_ptr(), out.data_ptr(), 10, stream())  # CULPRIT
    return x.sum()


@expect("wild-access")
def address_cut_to_32_bits():
    x = ramp(10)
    address = x.data_ptr() if FIXED else ctypes.c_int(x.data_ptr()).value
    lib.square(address, x.data_ptr(), 10, stream())  # CULPRIT
    return x.sum()


@expect("wrong-device")
def host_tensor_inside_a_struct():
    a, b, out = ramp(30), ramp(30, device="cuda" if FIXED else "cpu"), zeros(30)
    lib.blend(a.data_ptr(), b.data_ptr(), out.data_ptr(), 30, stream())  # CULPRIT
    return out.sum()


@expect("wrong-device")
def numpy_array_as_output():
    x, out = ramp(30), torch.zeros(30, pin_memory=FIXED).numpy()
    lib.square(x.data_ptr(), out.ctypes.data, 30, stream())  # CULPRIT
    torch.cuda.synchronize()
    return out.sum()


@expect("wrong-device")
def second_gpu_from_a_new_thread():
    torch.cuda.set_device(1)
    x = ramp(30)

    def work():
        if FIXED:
            torch.cuda.set_device(1)
        lib.square(x.data_ptr(), x.data_ptr(), 30, None)  # CULPRIT

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
    return x.sum()


@expect("wrong-device")
def second_gpu_in_an_operator_without_a_guard():
    with torch.cuda.device(1 if FIXED else 0):
        return ops.squared(ramp(10, device="cuda:1"), 0, 64)  # CULPRIT


@expect("wrong-stream")
def worker_thread_forgets_the_stream():
    side = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side if FIXED else None):
            lib.square(x.data_ptr(), out.data_ptr(), 70, stream())  # CULPRIT

    with torch.cuda.stream(side):
        x, out = ramp(70), zeros(70)
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
        return out.sum().item()


@expect("wrong-stream")
def native_worker_uses_the_default_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        x, out = ramp(70), zeros(70)
        lib.square_on_worker(x.data_ptr(), out.data_ptr(), 70, stream() if FIXED else None)  # CULPRIT
        return out.sum().item()


@expect("wrong-stream")
def private_stream_never_joined():
    x, out = ramp(70), zeros(70)
    lib.square_on_own_stream(x.data_ptr(), out.data_ptr(), 70, 1, FIXED, stream())  # CULPRIT
    return out.sum().item()


@expect("wrong-stream")
def event_recorded_too_early():
    side, x, out = torch.cuda.Stream(), ramp(70), zeros(70)
    ready = torch.cuda.current_stream().record_event()
    x.mul_(3)
    side.wait_event(torch.cuda.current_stream().record_event() if FIXED else ready)
    lib.square(x.data_ptr(), out.data_ptr(), 70, side.cuda_stream)  # CULPRIT
    side.synchronize()
    return out.sum()


@expect("wrong-stream")
def input_overwritten_while_a_side_stream_reads():
    side, x, out = torch.cuda.Stream(), ramp(70), zeros(70)
    side.wait_stream(torch.cuda.current_stream())
    lib.square(x.data_ptr(), out.data_ptr(), 70, side.cuda_stream)  # CULPRIT
    if FIXED:
        torch.cuda.current_stream().wait_stream(side)
    x.zero_()
    torch.cuda.synchronize()
    return out.sum()


@expect("wrong-stream")
def kernel_reads_another_kernels_output_too_early():
    side, x, middle, out = torch.cuda.Stream(), ramp(70), zeros(70), zeros(70)
    side.wait_stream(torch.cuda.current_stream())
    lib.square(x.data_ptr(), middle.data_ptr(), 70, side.cuda_stream)
    lib.square(middle.data_ptr(), out.data_ptr(), 70, side.cuda_stream if FIXED else stream())  # CULPRIT
    torch.cuda.synchronize()
    return out.sum()


@expect("wrong-stream")
def torch_reads_a_part_of_what_a_kernel_writes():
    side, x, out = torch.cuda.Stream(), ramp(640), zeros(640)
    side.wait_stream(torch.cuda.current_stream())
    lib.square(x.data_ptr(), out.data_ptr(), 300 if FIXED else 640, side.cuda_stream)  # CULPRIT
    return out[400:500].sum().item()


@expect("wrong-stream")
def an_operator_of_backward_alone_reads_too_early():
    side = torch.cuda.Stream()

    class Pass(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            out = zeros(70)
            side.wait_stream(torch.cuda.current_stream())
            lib.copy(ones.data_ptr(), out.data_ptr(), 70, stream() if FIXED else side.cuda_stream)  # CULPRIT
            kept.append(out)
            return out

    x, ones, kept = ramp(70).requires_grad_(), ramp(70), []
    for _ in range(2):
        Pass.apply(x.relu()).sum().backward()
        torch.cuda.synchronize()
    return x.grad.sum()


@expect("wrong-stream:note")
def two_kernels_write_one_tensor():
    side, x, out = torch.cuda.Stream(), ramp(70), zeros(70)
    side.wait_stream(torch.cuda.current_stream())
    lib.square(x.data_ptr(), out.data_ptr(), 70, side.cuda_stream)
    lib.copy(x.data_ptr(), out.data_ptr(), 70, side.cuda_stream if FIXED else stream())  # CULPRIT
    torch.cuda.synchronize()
    return out.sum()


@expect("launch-error")
def too_much_shared_memory():
    x, out = ramp(70), zeros(70)
    lib.square_shaped(x.data_ptr(), out.data_ptr(), 70, 64, 1024 if FIXED else 100_000, stream())  # CULPRIT
    return out.sum()


@expect("launch-error")
def grid_too_tall():
    height = 60_000 if FIXED else 70_000
    image = zeros(height, 2)
    lib.paint_rows(image.data_ptr(), height, 2, stream())  # CULPRIT
    return image.sum()


@expect("launch-error")
def empty_grid_at_the_very_end():
    x = zeros(1 if FIXED else 0)
    lib.square(x.data_ptr(), x.data_ptr(), len(x), stream())  # CULPRIT


@expect("launch-error")
def status_returned_and_dropped():
    x, out = ramp(70), zeros(70)
    lib.square_with_status(x.data_ptr(), out.data_ptr(), 70, 64 if FIXED else 2048, stream())  # CULPRIT
    return out.sum()


@expect("launch-error")
def operator_that_does_not_check():
    return ops.squared(ramp(70), 0, 64 if FIXED else 2048).numel()  # CULPRIT


@expect("strides-ignored:note")
def transposed_weight_in_a_product():
    x, weight, out = ramp(3, 4), ramp(5, 4).t(), zeros(3, 5)
    weight = weight.contiguous() if FIXED else weight
    lib.product(x.data_ptr(), weight.data_ptr(), out.data_ptr(), 3, 5, 4, stream())  # CULPRIT
    return out


@expect("strides-ignored:note")
def layout_printed_and_then_ignored():
    x, weight, out = ramp(4, 3).t(), ramp(4, 5), zeros(3, 5)
    x = x.contiguous() if FIXED else x
    print(x.stride())
    lib.product(x.data_ptr(), weight.data_ptr(), out.data_ptr(), 3, 5, 4, stream())  # CULPRIT
    return out


@expect("uninitialized-read")
def unwritten_rows_converted_first():
    out = torch.empty(8, 4, dtype=torch.float16, device="cuda")
    out[: 8 if FIXED else 6] = 1
    return out.float().sum()  # CULPRIT


@expect("uninitialized-read")
def unwritten_rows_joined_first():
    x, out = ramp(32), torch.empty(32, device="cuda")
    lib.square(x.data_ptr(), out.data_ptr(), 32 if FIXED else 30, stream())  # CULPRIT
    return torch.cat([out, x]).sum()  # CULPRIT


@expect("uninitialized-read")
def tail_of_a_mask_unwritten():
    x, mask = ramp(70), torch.empty(70, dtype=torch.bool, device="cuda")
    lib.threshold(x.data_ptr(), mask.data_ptr(), 70 if FIXED else 64, stream())  # CULPRIT
    return mask.sum()  # CULPRIT


@expect("uninitialized-read")
def unwritten_at_a_late_step():
    x = ramp(32)
    for step in range(30):
        out = torch.empty(32, device="cuda")
        lib.square(x.data_ptr(), out.data_ptr(), 32 if FIXED or step != 21 else 30, stream())  # CULPRIT
        total = out.sum().item()  # CULPRIT
    return total


@expect("use-after-free")
def moved_by_a_conversion_of_the_module():
    layer, out = torch.nn.Linear(8, 8, device="cuda"), zeros(64)
    lib.remember(layer.weight.data_ptr())
    if not FIXED:
        layer.double()
    lib.square_remembered(out.data_ptr(), 64, stream())  # CULPRIT
    return out.shape


@expect("undeclared-mutation")
def saved_input_changed_through_data():
    x, weight = ramp(8), ramp(8).requires_grad_()
    loss = (x * weight).sum()
    (x.clone() if FIXED else x).data.mul_(2)  # CULPRIT
    loss.backward()
    return weight.grad


@expect("index-out-of-range")
def class_beyond_one_hot():
    return torch.nn.functional.one_hot(torch.tensor([0, 3 if FIXED else 4], device="cuda"), 4)  # CULPRIT


@expect("index-out-of-range")
def bad_token_at_a_late_step():
    table = ramp(10, 4)
    for step in range(100):
        rows = table[torch.tensor([1, 10 if step == 77 and not FIXED else 9], device="cuda")]  # CULPRIT
    return rows


@expect("lost-write")
def write_to_an_indexed_copy():
    x = zeros(6, 4)
    x[slice(0, 2) if FIXED else torch.tensor([0, 1], device="cuda")].fill_(1)  # CULPRIT
    return x.sum()


@expect("lost-write")
def chained_assignment():
    x = ramp(6)
    (x if FIXED else x[x > 2])[0] = 7  # CULPRIT
    return x


@expect("dtype-mismatch")
def doubles_declared_as_floats():
    x, out = ramp(8, dtype=torch.float32 if FIXED else torch.float64), zeros(8)
    floats = ctypes.POINTER(ctypes.c_float)
    lib.square(ctypes.cast(x.data_ptr(), floats), out.data_ptr(), 8, stream())  # CULPRIT
    return out


@expect("strides-ignored:note")
def backward_in_cpp_after_a_sum():
    x = ramp(40).requires_grad_()
    passed = ops.passed(x, FIXED)  # CULPRIT
    passed.sum().backward()  # CULPRIT
    return x.grad.shape


kit.main(globals())
