"""Which of torch's operators have a rule of their own, to be run before each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorsan.events import Evidence
from tensorsan.rules import dense_kernels, indices
from tensorsan.rules.indices import Arguments, Memory


class Rule(NamedTuple):
    check: Callable[[str, Arguments, Memory], Evidence | None]  # It takes the operator's name first.
    layouts_only: bool = False  # It reads no data, so a layout that has passed need not be seen again.


_POOLS = ("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d")

RULES = {
    "aten::_sparse_coo_tensor_with_dims_and_tensors": Rule(indices.sparse_coo),
    "aten::sparse_compressed_tensor": Rule(indices.sparse_compressed),
    "aten::_sparse_compressed_tensor_unsafe": Rule(indices.sparse_compressed),
    "aten::_ctc_loss": Rule(indices.ctc_loss),
    "aten::embedding_dense_backward": Rule(indices.embedding_backward),
    "aten::segment_reduce": Rule(indices.segment_reduce),
    "aten::_pack_padded_sequence": Rule(indices.pack_sequence),
    "aten::_convert_indices_from_coo_to_csr": Rule(indices.coo_to_csr),
    "aten::_convert_indices_from_csr_to_coo": Rule(indices.csr_to_coo),
    **{f"aten::{pool}_backward": Rule(indices.pooling_backward) for pool in _POOLS},
    **{
        f"aten::_fused_{name}_": Rule(dense_kernels.fused_optimizer, True)
        for name in ("adam", "adamw", "sgd", "adagrad")
    },
    **{name: Rule(dense_kernels.gloo_collective, True) for name in dense_kernels.GLOO_RAW_ARGUMENTS},
}
