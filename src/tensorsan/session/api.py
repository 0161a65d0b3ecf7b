"""`enable()`, `disable()`, `protect()` and `findings()`. They can be imported anywhere, so they load the core late."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager

from tensorsan.errors import UsageError
from tensorsan.finding import Finding
from tensorsan.options import USER_OPTIONS


def enable(light: bool | None = None, exact: bool | None = None, **more: object) -> AbstractContextManager[None]:
    """Starts watching this process, and the Pythons that it starts. An error then raises `Found` wherever that is safe.

    The keywords are the options of `tensorsan run`, apart from `--keep-going` and those that name report files.
    Tensors that exist already keep their unguarded memory. Calling it again changes the mode.
    In a `with`, the process is afterwards watched as it was before, or not at all.
    """
    if unknown := more.keys() - {name for name, option in USER_OPTIONS.items() if option.in_enable}:
        raise TypeError(f"enable() got an unexpected keyword argument {unknown.pop()!r}")
    try:
        from tensorsan.session import regions
    except ImportError as error:
        raise UsageError(f"watching needs the native core, for Linux on x86-64 or aarch64: {error}") from None
    return regions.enable({"light": light, "exact": exact, **more})


def disable() -> AbstractContextManager[None]:
    """Stops watching this process until the next `enable()`, or in a `with`, until the block ends."""
    if not _has_log():
        return contextlib.nullcontext()
    from tensorsan.session import regions

    return regions.disable()


def _has_log() -> bool:
    start = sys.modules.get("tensorsan.watch.start")
    return bool(start and start.is_watching())


def protect(*tensors: object) -> AbstractContextManager[None]:
    """Reports `snapshot-overwritten` at whichever line changes these tensors' bytes, by any alias or route.

    A module, a dictionary or a list stands for the tensors in it. In a `with`, the protection ends with the block.
    It starts watching this process as `enable()` does, unless that is watched already.
    """
    found = list(_tensors_in(tensors))
    if not _has_log() or sys.modules["tensorsan.watch.start"].chosen().off:
        enable()
    from tensorsan.watch.protection import Protection

    return Protection(found)


def _tensors_in(values: Iterable[object], is_nested: bool = False) -> Iterator[object]:
    torch = sys.modules.get("torch")
    for value in values:
        if torch and isinstance(value, torch.Tensor):
            yield value
        elif torch and isinstance(value, torch.nn.Module):
            yield from (*value.parameters(), *value.buffers())
        elif isinstance(value, (Mapping, list, tuple, Iterator)):
            yield from _tensors_in(value.values() if isinstance(value, Mapping) else value, is_nested=True)
        elif not is_nested:  # A checkpoint has numbers and texts among its tensors.
            raise TypeError(f"protect() takes tensors, modules, or containers of them, not {type(value).__name__}")


def findings() -> list[Finding]:
    """What has been found so far, in order of first occurrence."""
    if not _has_log():
        return []
    from tensorsan.session import reaction
    from tensorsan.watch import start

    start.settle()
    return reaction.current().findings()
