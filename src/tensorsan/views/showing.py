"""`layout`: pictures of tensors, for a terminal or a notebook."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tensorsan.finding import TensorInfo
from tensorsan.views.markup import as_html
from tensorsan.views.picture import Picture, as_text, compose
from tensorsan.views.tensors import info, require_strided

MOST_VIEWS = 32


class Layout:
    """Prints as text, and shows as HTML in a notebook. It keeps no tensor alive."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._pictures))

    def _repr_html_(self) -> str:
        return "\n".join(map(as_html, self._pictures))


def layout(*tensors: torch.Tensor, **named: torch.Tensor) -> Layout:
    """A picture of each tensor inside its storage: its order, gaps, offset and repeated elements.

    Tensors that share a storage share a picture. Keywords name them: `layout(even=x[::2], odd=x[1::2])`.
    """
    views = [("t" if len(tensors) == 1 else f"t{at}", tensor) for at, tensor in enumerate(tensors)]
    views += named.items()
    if not 0 < len(views) <= MOST_VIEWS:
        raise TypeError(f"layout() takes 1 to {MOST_VIEWS} tensors, not {len(views)}")
    storages: dict[torch.UntypedStorage, list[tuple[str, TensorInfo]]] = {}
    for name, tensor in views:
        require_strided(tensor, "layout")
        storages.setdefault(tensor.untyped_storage(), []).append((name, info(tensor)))
    return Layout([compose(group) for group in storages.values()])
