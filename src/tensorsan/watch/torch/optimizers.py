"""Has the core count the steps of each optimizer. intercept/optimizers.h has the rule."""

from __future__ import annotations

from typing import Any

from tensorsan.watch import _core

MOST_WRAPPERS = 16


def watch(torch: Any) -> None:
    base = torch.optim.Optimizer
    if not hasattr(base, "_patch_step_function"):
        _core.unchecked("optimizer steps", f"torch {torch.__version__}'s optimizers cannot be followed")
        return
    # torch calls it for each optimizer that is made or loaded. Its step hooks would be traced by torch.compile.
    base._patch_step_function = _core.as_method(_core.call_after(base._patch_step_function, on_made))
    classes = [base]
    while classes:  # Of optimizers that are older than the watching.
        cls = classes.pop()
        classes += type.__subclasses__(cls)
        if hasattr(vars(cls).get("step"), "hooked"):
            _watch_step(cls)


def on_made(args: tuple[Any, ...], result: None) -> None:
    _core.note_optimizer(args[0])
    _watch_step(type(args[0]))


def _watch_step(cls: Any) -> None:
    """Each layer of its decorators, since Python or Dynamo may inline the outer ones."""
    function = cls.step
    for _ in range(MOST_WRAPPERS):
        _core.watch_step(function)
        function = getattr(function, "__wrapped__", None)
