"""The state of CUDA between two of `check`'s replays. The back end is missing where `setup.obstacle` is set."""

from __future__ import annotations


def is_lost() -> bool:
    """Whether a kernel has hit an assert or a trap, after which CUDA refuses all work."""
    from tensorsan.watch.cuda import _backend

    return _backend.context_is_lost()


def end_call() -> None:
    """Records the findings that wait for the program's next step, and drops the error that torch would raise there."""
    from tensorsan.watch.cuda import _backend

    _backend.settle()
    _backend.clear_last_error()
