"""Finds the modules whose calls are under way."""

from __future__ import annotations

from typing import Any

import torch

from tensorsan.watch import frames


def running() -> list[Any]:
    """Innermost first."""
    calls = (frame for frame in frames.stack() if frame.f_code.co_name == "_call_impl")
    selves = (frames.variables(frame).get("self") for frame in calls)
    return [each for each in selves if isinstance(each, torch.nn.Module)]


def running_path() -> bytes:
    """The innermost one's name in the outermost that holds it, or else its class."""
    modules = running()
    if not modules:
        return b""
    names = (name for outer in reversed(modules) for name, each in outer.named_modules() if each is modules[0])
    return str(next(names, "") or type(modules[0]).__name__).encode(errors="replace")
