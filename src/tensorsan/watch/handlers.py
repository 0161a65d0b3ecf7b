"""The Python functions that the native core calls, by name."""

from __future__ import annotations

import os
import sys

if "t" in sys.abiflags:
    # The core relies on the GIL, and so does not declare Py_mod_gil: a free-threaded Python turns the GIL on for it.
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Under -W error, Python's notice would end the program.
        __import__("tensorsan.watch._core")
    if not vars(sys)["_is_gil_enabled"]():
        raise ImportError("it needs the GIL, which PYTHON_GIL=0 or -X gil=0 keeps off")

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


def on_failure(name: str, error: Exception) -> None:
    """A handler raised. That is our own fault, since the core keeps the program's signals out of handlers."""
    _core.unchecked(f"what tensorsan's {name} checks", f"it failed with {type(error).__name__}: {error!s:.200}")
