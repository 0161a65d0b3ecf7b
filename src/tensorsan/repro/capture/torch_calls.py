"""Shows the recorder each call of torch's Python API, on every thread and inside backward."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING, Any

import torch

from tensorsan.repro.capture.torch_names import UNRECORDED
from tensorsan.watch import _core

if TYPE_CHECKING:
    from collections.abc import Callable


def watch(before: Callable[..., Any], after: Callable[[Any, Any, bool], None]) -> None:
    def quietly(handler: Callable[..., Any], *args: object) -> Any:
        _core.mute(1)
        try:
            return handler(*args)
        except Exception:  # The step goes unrecorded, and the program goes on.
            return None
        finally:
            _core.mute(-1)

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if getattr(func, "__name__", "__get__") in UNRECORDED or not _core.is_program():
                return func(*args, **kwargs)
            step, result, raised = quietly(before, func, args, kwargs), None, True
            try:
                result, raised = func(*args, **kwargs), False
                return result
            finally:
                if step:
                    quietly(after, step, result, raised)

    def inside_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: object, **kwargs: object) -> Any:
            with Mode():
                return function(*args, **kwargs)

        return wrapper

    _core.record(Mode.__torch_function__.__code__)
    Mode().__enter__()
    # A mode belongs to one thread, and is off while it handles a call, such as that of `backward`.
    threading.Thread._bootstrap_inner = inside_mode(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    if hasattr(torch.autograd, "_engine_run_backward"):
        torch.autograd._engine_run_backward = inside_mode(torch.autograd._engine_run_backward)
