"""Names the index that an uncaught exception in an fx graph's code is about, which its traceback does not."""

from __future__ import annotations

import traceback
from typing import Any

import torch
from torch.fx.node import map_arg

from tensorsan.watch.compiled import indices
from tensorsan.watch.muting import unwatched


def examine(error: BaseException, nodes_by_line: dict[tuple[str, int], int]) -> None:
    frames = list(traceback.walk_tb(error.__traceback__))
    if frames and frames[0][0].f_back:  # pytest and IPython also leave the ones that they have caught.
        return None
    for frame, line in reversed(frames):
        if (index := nodes_by_line.get((frame.f_code.co_filename, line))) is not None:
            node, values = list(frame.f_locals["self"].graph.nodes)[index], frame.f_locals
            return _check(node, values)
    return None


def _check(node: Any, values: Any) -> None:
    if not torch.cuda.is_initialized():  # There, the operator's own check has named the index.
        with unwatched():
            indices.check_node(node, *map_arg((node.args, node.kwargs), lambda source: values.get(source.name)))
