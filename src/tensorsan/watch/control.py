"""What the layers above may do with a process that `start` has begun to watch."""

from __future__ import annotations

import tensorsan.watch.gil  # noqa: F401
from tensorsan.watch import _core

stop = _core.stop
set_stop_command = _core.set_stop_command
check_live_blocks = _core.check_live_blocks
describe_repeats_anew = _core.describe_repeats_anew
forget_nans = _core.forget_nans
run_serially = _core.run_serially
record_unchecked = _core.unchecked
optimizer_steps = _core.optimizer_steps


def join_scope(name: str) -> None:
    """For a process that was started inside a parent's `enable()` or `disable()`. The name is in hex."""
    _core.note("scope", f'{{"entries": [], "like": "{name}"}}')
