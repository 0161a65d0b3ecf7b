"""Has the core record each load of a native library. `diagnose/loads.py` judges the records."""

from __future__ import annotations

import _imp
import atexit
import os
import sys

from tensorsan.watch import _core
from tensorsan.watch.handlers import handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_TEXT = 2000
MAX_CAUSES = 8


def watch_imports() -> None:
    handlers.describe_load = describe_load
    handlers.describe_load_error = describe_load_error
    _core.notice_libraries(False)
    if variable := os.environ.get("LD_LIBRARY_PATH"):
        _core.note("library-path", f'{{"path": "{os.fsencode(variable[:MAX_TEXT]).hex()}"}}')
    _imp.create_dynamic = _core.around_load(_imp.create_dynamic)
    atexit.register(_record_ending)


def describe_load(args: tuple[Any, ...]) -> tuple[bytes, int] | None:
    """The path and dlopen's flags, from the arguments of any function that is given to `around_load`."""
    if not args:
        return None
    if type(args[0]).__name__ == "ModuleSpec":
        path, flags = args[0].origin, sys.getdlopenflags()
    else:
        path, flags = args[0], args[1] if len(args) > 1 else 0
    # The __fspath__ of another class would be the program's own code, which must run only once.
    is_plain = type(path) in (str, bytes) or type(path).__module__.startswith("pathlib")
    if not is_plain or not isinstance(flags, int):
        return None
    name = os.fsencode(path)
    return os.path.abspath(name) if b"/" in name else name, flags


def describe_load_error(error: BaseException) -> bytes:
    return _text(error).encode(errors="replace")


def _text(error: BaseException) -> str:
    return " ".join(part for part in error.args if type(part) is str)[:MAX_TEXT]


def _record_ending() -> None:
    """What killed the program, which tells a fatal failure to load from one that it got over, and its GPUs."""
    _core.notice_libraries(True)
    error, texts = getattr(sys, "last_value", None), list[str]()
    while isinstance(error, BaseException) and len(texts) < MAX_CAUSES:
        texts.append(_text(error))
        error = error.__cause__ or error.__context__
    gpus = _core.gpus()
    if texts or gpus:
        # The json module may be one of the program's own by now.
        uncaught = "\n".join(texts).encode(errors="replace").hex()
        _core.note("ending", f'{{"uncaught": "{uncaught}", "gpus": {gpus}}}')
