"""The rules of torch's own operators, on made-up arguments, and what is then said."""

import pytest
from support.made_up import Memory, view

from tensorsan.diagnose.diagnosis import diagnose
from tensorsan.rules.operators import RULES

memory = Memory()
ints = memory.tensor
CSR, CSC, BSR, BSC = 2, 4, 5, 6


def coo(indices):
    return "aten::_sparse_coo_tensor_with_dims_and_tensors", {"indices": ints(indices), "size": [2, 3]}


def compressed(layout, offsets, plain, size):
    values = view((len(plain), 2, 2) if layout in (BSR, BSC) else (len(plain),))
    indices = {"compressed_indices": ints(offsets), "plain_indices": ints(plain)}
    return "aten::sparse_compressed_tensor", {**indices, "values": values, "size": size, "layout": layout}


def ctc(targets, lengths):
    return "aten::_ctc_loss", {"log_probs": view((9, 2, 5)), "targets": ints(targets), "target_lengths": lengths}


def pool(name, indices):
    return f"aten::{name}_backward", {"self": view((1, 2, 3, 4)), "indices": ints(indices)}


def embedding(indices, padding):
    return "aten::embedding_dense_backward", {"indices": ints(indices), "num_weights": 4, "padding_idx": padding}


def segments(lengths=None, offsets=None, unsafe=True):
    given = {"lengths": lengths and ints(lengths), "offsets": offsets and ints(offsets)}
    return "aten::segment_reduce", {"data": view((6,)), "axis": 0, "unsafe": unsafe, **given}


def pack(lengths, batch_first):
    return "aten::_pack_padded_sequence", {"input": view((2, 5)), "lengths": ints(lengths), "batch_first": batch_first}


def to_csr(rows):
    return "aten::_convert_indices_from_coo_to_csr", {"self": ints(rows), "size": 3}


def to_coo(offsets):
    return "aten::_convert_indices_from_csr_to_coo", {"crow_indices": ints(offsets), "col_indices": ints([0, 1])}


def adam(parameter, **others):
    return "aten::_fused_adam_", {"self": [parameter], **{name: [other] for name, other in others.items()}}


def gloo(name, **arguments):
    return f"c10d::{name}_", arguments


def check(call):
    name, arguments = call
    return RULES[name].check(name, arguments, memory)


MATRIX, TRANSPOSED, COLUMNS = view((3, 4)), view((3, 4), (1, 3)), view((3, 4), (8, 1))


@pytest.mark.parametrize(
    "call",
    [
        coo([[0, 1], [2, 0]]),
        compressed(CSR, [0, 1, 2], [2, 0], [2, 3]),
        compressed(CSR, [0, 1, 1], [2, 99], [2, 3]),
        compressed(CSR, [0, 1, 2], [2, 99], None),
        compressed(BSR, [0, 1], [1], [2, 4]),
        ctc([[4, -1], [1, 2]], [1, 2]),
        ctc([4, 1, 99], [1, 1]),
        pool("max_pool2d_with_indices", [-1, 11]),
        pool("max_pool3d_with_indices", [23]),
        embedding([-1, 3], -1),
        segments(lengths=[3, 3]),
        segments(lengths=[3, 4], unsafe=False),
        segments(offsets=[0, 6]),
        pack([5, 1], True),
        to_csr([0, 2]),
        to_coo([0, 2]),
        adam(MATRIX, grads=MATRIX, exp_avgs=view((12,))),
        adam(TRANSPOSED, grads=TRANSPOSED),
        gloo("allreduce", tensors=[TRANSPOSED]),
        gloo("scatter", output_tensors=[TRANSPOSED], input_tensors=[[TRANSPOSED]]),
    ],
    ids=lambda call: call[0],
)
def test_correct_arguments_leave_no_evidence(call):
    assert check(call) is None


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (coo([[0, 1], [2, 3]]), "indices[1, 1] = 3, but dimension 1 has size 3"),
        (compressed(CSR, [0, 1, 3], [2, 0], [2, 3]), "crow_indices[2] = 3, but there are 2 stored values"),
        (compressed(CSR, [0, 1, 2], [2, 3], [2, 3]), "col_indices[1] = 3, but there are 3 columns"),
        (compressed(CSC, [0, 1, 2], [0, 1], [1, 2]), "row_indices[1] = 1, but there is 1 row"),
        (compressed(BSR, [0, 1], [2], [2, 4]), "col_indices[0] = 2, but there are 2 block columns"),
        (compressed(BSC, [0, 1], [2], [4, 2]), "row_indices[0] = 2, but there are 2 block rows"),
        (compressed(CSR, [0, 1], [-1], None), "col_indices[0] = -1, but an index cannot be negative"),
        (compressed(CSR, [0, 1], [0], [2, 3]), "2 crow_indices, but the size [2, 3] needs 3"),
        (ctc([[4, 0], [1, 5]], [1, 2]), "targets[1, 1] = 5, but log_probs has 5 classes"),
        (pool("adaptive_max_pool2d", [12]), "indices[0] = 12, but each plane of the input has 12 elements"),
        (embedding([-1, 3], 0), "indices[0] = -1, but the table has 4 rows"),
        (segments(lengths=[3, 4]), "lengths that add up to 7, but the data has 6 elements along that axis"),
        (segments(offsets=[0, 7]), "offsets[1] = 7, but the data has 6 elements along that axis"),
        (pack([5, 1], False), "lengths[0] = 5, but the input has 2 time steps"),
        (to_csr([0, 3]), "indices[1] = 3, but there are 3 rows"),
        (to_coo([0, 3]), "crow_indices[1] = 3, but there are 2 stored values"),
    ],
)
def test_bad_indices(call, says):
    finding = diagnose(check(call))
    assert (finding.kind, finding.severity) == ("index-out-of-range", "error")
    assert finding.message == f"native code was given {says}"


@pytest.mark.parametrize(
    ("call", "kind", "shown", "says"),
    [
        (adam(MATRIX, grads=view((6,))), "out-of-bounds-read", view((6,)), "whose gradient is only float32[6]"),
        (adam(MATRIX, exp_avgs=view((6,))), "out-of-bounds-write", view((6,)), "whose exp_avg is only float32[6]"),
        (adam(MATRIX, grads=TRANSPOSED), "strides-ignored", TRANSPOSED, "whose gradient has strides (1, 3)"),
        (adam(TRANSPOSED, exp_avgs=view((12,))), "strides-ignored", TRANSPOSED, "whose exp_avg is float32[12]"),
        (adam(COLUMNS, grads=COLUMNS), "strides-ignored", COLUMNS, "parameter with strides (8, 1)"),
        (gloo("allreduce", tensors=[COLUMNS]), "strides-ignored", COLUMNS, "treats a strided"),
        (gloo("reduce", tensors=[TRANSPOSED]), "strides-ignored", TRANSPOSED, "treats a transposed"),
        (gloo("alltoall_base", output=MATRIX, input=TRANSPOSED), "strides-ignored", TRANSPOSED, "treats a transposed"),
    ],
)
def test_kernels_that_take_memory_order(call, kind, shown, says):
    finding = diagnose(check(call))
    assert (finding.kind, finding.tensor) == (kind, shown.info)
    assert says in finding.message
