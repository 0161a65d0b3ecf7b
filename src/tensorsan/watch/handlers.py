"""The Python functions that the native core calls, by name."""

from __future__ import annotations

import os
import sys

from tensorsan.watch import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Handler = TypeVar("Handler", bound=Callable[..., Any])

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def register(handler: Handler) -> Handler:
    setattr(sys.modules[__name__], handler.__name__, handler)
    return handler


def on_failure(name: str, error: BaseException) -> bool:
    """A handler raised. Returns False if the exception is the program's, from a signal handler that ran meanwhile."""
    import signal

    traceback, codes = error.__traceback__, set()
    while traceback:
        codes.add(traceback.tb_frame.f_code)
        traceback = traceback.tb_next
    if any(getattr(signal.getsignal(number), "__code__", None) in codes for number in signal.valid_signals()):
        return False
    if isinstance(error, Exception):
        _core.unchecked(f"what tensorsan's {name} checks", f"it failed with {type(error).__name__}: {error!s:.200}")
    return True
