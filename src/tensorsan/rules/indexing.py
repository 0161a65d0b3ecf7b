"""Where each of torch's indexing operators has its indices. The build gives the CUDA back end the same table."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import NamedTuple

from tensorsan.events import native


@native
class Axis(IntEnum):
    EACH = auto()  # A list has a tensor for each dimension.
    FIRST = auto()
    GIVEN = auto()  # By the second argument.
    FLAT = auto()
    CLASSES = auto()
    COUNT = auto()  # There is no indexed tensor, and the second argument is the limit.


class Indexing(NamedTuple):
    """The indexed tensor is always the first argument."""

    axis: Axis
    position: int
    name: str
    wraps: bool = False  # Negative indices count from the end.
    ignored: int | None = None  # The position of `ignore_index`.


def _each(names: str, indexing: Indexing) -> dict[str, Indexing]:
    return dict.fromkeys(names.split(), indexing)


# By name, without "aten::" and an in-place operator's underscore.
OPERATORS = {
    **_each("index index_put _index_put_impl", Indexing(Axis.EACH, 1, "index", wraps=True)),
    **_each("embedding _embedding_bag _embedding_bag_forward_only", Indexing(Axis.FIRST, 1, "indices")),
    **_each("gather scatter scatter_add scatter_reduce", Indexing(Axis.GIVEN, 2, "index")),
    **_each("index_select index_add index_copy index_reduce", Indexing(Axis.GIVEN, 2, "index")),
    "index_fill": Indexing(Axis.GIVEN, 2, "index", wraps=True),
    **_each("take put", Indexing(Axis.FLAT, 1, "index", wraps=True)),
    **_each("nll_loss_forward nll_loss2d_forward", Indexing(Axis.CLASSES, 1, "target", ignored=4)),
    "multi_margin_loss": Indexing(Axis.CLASSES, 1, "target"),
    "one_hot": Indexing(Axis.COUNT, 0, "tensor"),
}


def indexing_of(name: str) -> Indexing | None:
    return OPERATORS.get(name.removeprefix("aten::").removesuffix("_"))
