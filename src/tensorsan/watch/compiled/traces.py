"""The stacks that torch keeps, as text, with each node of a graph."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

import torch

from tensorsan.watch import _core

_TORCH_FOLDER = os.path.join(os.path.dirname(torch.__file__), "")
# A frame as `traceback` prints it: the place, the line's text, and marks under a part of that.
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n    (.*))?(?:\n    ( *)([~^]+)$)?', re.MULTILINE)


class Place(NamedTuple):
    file: str
    function: str
    line: int  # The marks run to the end of the line, whatever the expression, so they give no columns.


@functools.lru_cache(maxsize=8192)
def places(trace: str) -> tuple[Place, ...]:
    """Outermost first."""
    return tuple(Place(file, function, int(line)) for file, line, function, *_ in _FRAME.findall(trace))


def wording(trace: str) -> tuple[str, ...]:
    """What stays the same when the code moves, within its file or to another."""
    return tuple(f"{text}\n{before}{marks}" for *_, text, before, marks in _FRAME.findall(trace))


@functools.lru_cache(maxsize=8192)
def site_of(trace: str, fused: tuple[str, ...] = (), generated: tuple[str, int] = ("", 0)) -> int:
    """The core's number for the trace, or 0 if it is empty. `fused` are the others of the same generated line."""
    sibling = site = 0
    for other in reversed(fused):
        sibling = _core.traced_site(*own_place(other), 0, sibling, ("", 0)) if places(other) else sibling
    for place in places(trace):
        site = _core.traced_site(*place, site, sibling, generated)
    return site


def own_place(trace: str) -> Place:
    """The innermost place that is in no installed package, or failing that, not in torch."""
    return min(
        reversed(places(trace)),
        key=lambda place: (bool(re.search("/(site|dist)-packages/", place.file)), place.file.startswith(_TORCH_FOLDER)),
    )
