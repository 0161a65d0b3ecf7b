"""How a graph was compiled, in the terms that a script would use."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

import torch

CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
# They say where and how fast it compiles, and nothing about the code.
_IDLE = re.compile("cache|compile_threads|debug|verbose|log")


def backend_name(backend: Callable[..., Any]) -> str:
    return str(getattr(backend, "compiler_name", None) or getattr(backend, "__name__", "unknown"))


def is_torchs(backend: Callable[..., Any]) -> bool:
    return backend_name(backend) in torch.compiler.list_backends(())


def options_of(backend: Callable[..., Any]) -> dict[str, bool | int]:
    """Inductor's, with those that a mode stands for."""
    options = getattr(backend, "config", None) or {}
    return {name: value for name, value in options.items() if isinstance(value, int) and not _IDLE.search(name)}


def changed_configs() -> list[str]:
    """Assignments of switches and numbers. A text could be a path of the project's."""
    lines = (line for name in CONFIGS if name in sys.modules for line in sys.modules[name].codegen_config().split("\n"))
    return [line for line in lines if re.fullmatch(r"[\w.]+ = (True|False|\d+)", line) and not _IDLE.search(line)]
