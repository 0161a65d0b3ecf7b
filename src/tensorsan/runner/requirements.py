"""What must be installed before a program can be watched. Any system can import this."""

from __future__ import annotations

import importlib.util

from tensorsan.errors import UsageError


def require_core() -> None:
    if importlib.util.find_spec("tensorsan.watch._core") is None:
        raise UsageError(
            "this needs tensorsan's native core, which is built for Linux on x86-64 and aarch64, with glibc"
        )
