"""Looks at the program's frames, and leaves no trace in them."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

_OWN = os.path.dirname(__file__) + os.sep
OPTIMIZED = 1  # The flag of a function's code. Importing `inspect` for it would be slow.
MAX_KEPT = 512

kept: dict[tuple[str, int], FrameType] = {}  # The latest at each file and line.


def _outwards(frame: FrameType | None) -> list[FrameType]:
    """Without tensorsan's own. One of those that held itself would keep all the others alive, and their tensors."""
    found = []
    while frame:
        if not frame.f_code.co_filename.startswith(_OWN):
            found.append(frame)
        frame = frame.f_back
    return found


def stack() -> list[FrameType]:
    """The calling thread's, innermost first."""
    return _outwards(sys._getframe())


def stacks() -> list[list[FrameType]]:
    return [_outwards(frame) for frame in sys._current_frames().values()]


def keep_running() -> None:
    """For `--pdb`. A finding may come long after its culprit's frame has returned."""
    for frame in stack():
        place = frame.f_code.co_filename, frame.f_lineno
        kept.pop(place, None)
        kept[place] = frame
    for place in list(kept)[:-MAX_KEPT]:
        del kept[place]


def variables(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    found = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, which would keep tensors alive that the program lets go of.
    # The references are the frame's, this function's and the call's. A further one is the program's own.
    if sys.version_info < (3, 13) and frame.f_code.co_flags & OPTIMIZED and sys.getrefcount(snapshot) <= 3:
        code = frame.f_code
        for name in () if frame.f_trace else (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found
