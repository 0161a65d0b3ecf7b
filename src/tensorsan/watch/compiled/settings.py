"""How a graph was compiled, in the terms that a script would use."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
# They say where and how fast it compiles, and nothing about the code.
_IDLE = re.compile("cache|compile_threads|debug|verbose|log")


def backend_name(backend: Callable[..., Any]) -> str:
    return str(getattr(backend, "compiler_name", None) or getattr(backend, "__name__", "unknown"))


def is_torchs(backend: Callable[..., Any]) -> bool:
    return backend_name(backend) in torch.compiler.list_backends(())


def options_of(backend: Callable[..., Any]) -> dict[str, str]:
    """Inductor's, with those that a mode stands for."""
    return _spelled((name, repr(value)) for name, value in (getattr(backend, "config", None) or {}).items())


def changed_configs() -> dict[str, str]:
    changed = []
    for module in (sys.modules[name] for name in CONFIGS if name in sys.modules):
        for name, value in re.findall(r"^([\w.]+) = (.*)$", module.codegen_config(), re.MULTILINE):
            entry = module._config.get(name.removeprefix(f"{module.__name__}."))
            if value != repr(getattr(entry, "default", None)):  # torch also lists what it has patched and put back.
                changed.append((name, value))
    return _spelled(changed)


def _spelled(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The code for each switch, number or word. Any other value could be a path or a function of the project's."""
    plain = (each for each in settings if re.fullmatch(r"True|False|\d+|'[\w,]*'", each[1]))
    return {name: value.replace("'", '"') for name, value in plain if not _IDLE.search(name)}
