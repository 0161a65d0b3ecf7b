"""index-out-of-range."""

import torch
from support.cases import faulty, legal
from torch.nn import functional


def ints(*values):
    return torch.tensor(values)


@faulty("index-out-of-range", "was given indices[1, 2] = 5, but dimension 1 has size 5")
def sparse_coo(fixed):
    torch.sparse_coo_tensor(ints([0, 1, 8], [0, 1, 4 if fixed else 5]), torch.ones(3), (9, 5))  # CULPRIT


@faulty("index-out-of-range", "aten::sparse_compressed_tensor was given col_indices[1] = -1, but there are 3 columns")
def sparse_csr(fixed):
    torch.sparse_csr_tensor(ints(0, 1, 2), ints(0, 1 if fixed else -1), torch.ones(2), (2, 3))  # CULPRIT


@faulty("index-out-of-range", "aten::sparse_compressed_tensor ... crow_indices[2] = 3, but there are 2 stored values")
def sparse_csr_offsets(fixed):
    torch.sparse_csr_tensor(ints(0, 1, 2 if fixed else 3), ints(0, 1), torch.ones(2), (2, 3))  # CULPRIT


@faulty("index-out-of-range", "aten::sparse_compressed_tensor was given row_indices[1] = 2, but there are 2 rows")
def sparse_csc(fixed):
    torch.sparse_csc_tensor(ints(0, 1, 2, 2).int(), ints(0, 1 if fixed else 2).int(), torch.ones(2), (2, 3))  # CULPRIT


@faulty("index-out-of-range", "aten::sparse_compressed_tensor ... col_indices[0] = 2, but there are 2 block columns")
def sparse_bsr(fixed):
    torch.sparse_bsr_tensor(ints(0, 1), ints(1 if fixed else 2), torch.ones(1, 2, 3), (2, 6))  # CULPRIT


@faulty("index-out-of-range", "aten::sparse_compressed_tensor was given row_indices[0] = 1, but there ... 1 block row")
def sparse_bsc(fixed):
    torch.sparse_bsc_tensor(ints(0, 1, 1), ints(0 if fixed else 1), torch.ones(1, 2, 3), (2, 6))  # CULPRIT


@faulty("index-out-of-range", "aten::_ctc_loss was given targets[1, 0] = 5, but log_probs has 5 classes")
def ctc_label(fixed):
    targets = ints([1, 2], [4 if fixed else 5, 1])
    functional.ctc_loss(torch.zeros(6, 2, 5), targets, ints(6, 6), ints(2, 2))  # CULPRIT


@faulty("index-out-of-range", "aten::_pack_padded_sequence was given lengths[0] = 4, but the input has 3 time steps")
def packed_lengths(fixed):
    torch.nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 4), [3 if fixed else 4, 2])  # CULPRIT


@faulty("index-out-of-range", "aten::segment_reduce ... offsets[1] = 9, but the data has 4 elements along that axis")
def segment_offsets(fixed):
    torch.segment_reduce(torch.ones(4), "sum", offsets=ints(0, 4 if fixed else 9))  # CULPRIT


@faulty("index-out-of-range", "aten::segment_reduce ... lengths that add up to 5, but the data has 4 elements")
def segment_lengths(fixed):
    torch.segment_reduce(torch.ones(4), "sum", lengths=ints(2, 2 if fixed else 3), unsafe=True)  # CULPRIT


@faulty("index-out-of-range", "indices[0, 1, 1] = 16, but each plane of the input has 16 elements")
def pooling_indices(fixed):
    indices = ints(0, 2, 8, 15 if fixed else 16).view(1, 2, 2)
    torch.ops.aten.adaptive_max_pool2d_backward(torch.ones(1, 2, 2), torch.ones(1, 4, 4), indices)  # CULPRIT


@faulty("index-out-of-range", "aten::embedding_dense_backward was given indices[0] = 4, but the table has 4 rows")
def embedding_gradient(fixed):
    torch.ops.aten.embedding_dense_backward(torch.ones(1, 2), ints(3 if fixed else 4), 4, -1, False)  # CULPRIT


@faulty("index-out-of-range", "aten::_convert_indices_from_coo_to_csr was given indices[1] = 3, but there are 3 rows")
def conversion_to_csr(fixed):
    torch._convert_indices_from_coo_to_csr(ints(0, 2 if fixed else 3), 3)  # CULPRIT


@faulty("index-out-of-range", "csr_to_coo was given crow_indices[1] = 3, but there are 2 stored values")
def conversion_to_coo(fixed):
    torch._convert_indices_from_csr_to_coo(ints(0, 2 if fixed else 3), ints(0, 1))  # CULPRIT


@legal
def ctc_padding_may_hold_anything():
    assert functional.ctc_loss(torch.zeros(6, 2, 5), ints([1, 2], [3, -100]), [6, 6], [2, 1]).isfinite()


@legal
def torchs_own_errors_can_be_caught():
    for attempt in (
        lambda: torch.sparse_coo_tensor(ints([7]), torch.ones(1), (3,), check_invariants=True),
        lambda: torch.sparse_csr_tensor(ints(0, 1), ints(7), torch.ones(1), (1, 3), check_invariants=True),
        lambda: torch.ones(3)[ints(7)],
    ):
        try:
            attempt()
        except (RuntimeError, IndexError):
            continue
        raise AssertionError("it was accepted")


@legal
def conversions_between_layouts():
    dense = torch.eye(6).expand(2, 6, 6)
    for sparse in (dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc(), dense.to_sparse_bsr((2, 3))):
        assert torch.equal(sparse.to_dense(), dense)
    assert torch.sparse_coo_tensor(torch.zeros(2, 0), [], (0, 0)).to_dense().numel() == 0


@faulty("out-of-bounds-write", "aten::batch_norm_update_stats wrote just past the end of a float32[4] tensor")
def running_statistics_too_short(fixed):
    mean, variance = torch.ones(2, 5 if fixed else 4).unbind()
    torch.batch_norm_update_stats(torch.rand(2, 5, 3), mean.clone(), variance.clone(), 0.1)  # CULPRIT
