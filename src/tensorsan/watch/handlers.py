"""The Python functions that the native core calls. It finds each as an attribute of `handlers`."""

from __future__ import annotations

from tensorsan.watch import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Arguments = tuple[Any, ...]


class Handlers:
    """One module sets each of these, and does so before it turns on the part of the core that calls it."""

    # Set by start.py. What it returns is raised in the program.
    on_recorded: Callable[[], BaseException | None]
    on_stopping: Callable[[], None]  # The process is about to end, at an error.

    # Set by libraries.py.
    describe_load: Callable[[Arguments], tuple[bytes, int] | None]
    describe_load_error: Callable[[BaseException], bytes]

    # Set by torch/layouts.py.
    on_probe: Callable[[str, int], None]

    # Set by torch/setup.py.
    describe_operator: Callable[[str, str], tuple[int, int, int, int, int, int, bytes, tuple[str, ...]] | None]
    on_operator: Callable[[str, str, list[Any]], bool]
    explain_refusal: Callable[[str, list[dict[str, Any]], tuple[int, ...], tuple[int, ...], bool], bytes | None]
    on_foreign_call: Callable[[str, Arguments, list[dict[str, Any]], bool, bool], bool | None]
    name_foreign_method: Callable[[Any], str | None]
    on_buffer_borrowed: Callable[[Any, object], None]
    on_backward: Callable[[Iterable[Any]], None]
    on_saved_changed: Callable[[int, int, int, bool], int]
    on_step_raised: Callable[[], None]
    running_module: Callable[[], bytes]
    refine_origin: Callable[[bool], bytes]
    run_on_clones: Callable[[str, str, list[Any], int, int], int]
    on_large_scalar: Callable[[], None]
    on_growth: Callable[[], None]
    compare_with_clones: Callable[[], int]
    restores_nothing: Callable[[], bool]
    is_shared_state: Callable[[int], bool]

    # Set by torch/forward_hooks.py.
    find_keeping_hook: Callable[[int], int]
    is_after_forward: Callable[[int, int], bool]

    # Set by recording.py.
    on_call: Callable[[str, str, tuple[Any, Arguments, dict[str, Any]]], object]
    on_escape: Callable[[str, tuple[Any, Arguments, dict[str, Any]]], None]
    on_return: Callable[[Any, Any, bool], None]
    on_stop: Callable[[], None]

    def __init__(self) -> None:
        # The core sees foreign calls from the start, but until torch is imported there is nothing to inspect.
        self.on_foreign_call = lambda *_: None

    def describe_surroundings(self, number: int, record: bytes, storage: int) -> None:
        """Most programs never get here, and so never load this. By name, since it builds on this module."""
        __import__("tensorsan.watch.surroundings.scene", fromlist=["describe"]).describe(number, record, storage)

    def on_failure(self, name: str, error: Exception) -> None:
        """A handler raised. That is our own fault, since the core keeps the program's signals out of handlers."""
        _core.unchecked(f"what tensorsan's {name} checks", f"it failed with {type(error).__name__}: {error!s:.200}")


handlers = Handlers()
