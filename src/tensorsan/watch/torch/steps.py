"""Finds out whether a change to a saved tensor changes the gradients of the step that uses it. See its step.h."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections import Counter
from typing import Any, NoReturn

import torch

from tensorsan.watch import _core
from tensorsan.watch.codes import SandboxObstacle, StepVerdict
from tensorsan.watch.foreign_call import operands_in
from tensorsan.watch.replay import memory
from tensorsan.watch.replay.sandbox import Inconclusive, Sandbox

FIRST_EXPERIMENTS = 8  # For each kind of step, line that saves and line that changes. Then ever more rarely.


_changes: Counter[int] = Counter()
_verdicts: dict[int, StepVerdict] = {}
_sandbox: Sandbox | None = None  # Set in a sandbox.


def on_saved_changed(key: int, start: int, end: int, others_busy: bool) -> StepVerdict:
    _changes[key] += 1
    count, last = _changes[key], _verdicts.get(key, StepVerdict.UNKNOWN)
    if last == StepVerdict.AFFECTED:
        return StepVerdict.AFFECTED
    if count > FIRST_EXPERIMENTS and count & (count - 1):
        if last == StepVerdict.UNKNOWN:
            return StepVerdict.UNKNOWN
        _core.unchecked("some changes to tensors that autograd saved", "earlier ones like them affected no gradient")
        return StepVerdict.SKIPPED
    if others_busy or torch.cuda.is_initialized():
        return StepVerdict.UNKNOWN
    try:
        _verdicts[key] = _compare(range(start, end))
    except Inconclusive:
        _verdicts[key] = StepVerdict.UNKNOWN
    return _verdicts[key]


def _compare(span: range) -> StepVerdict:
    results = []
    # The third replay shows that the step gives the same result each time.
    for values in (StepVerdict.WITH_SAVED, StepVerdict.WITH_CHANGED, StepVerdict.WITH_SAVED):
        sandbox = Sandbox(None, [span])
        if sandbox.is_inside:
            _finish_with_step(sandbox)
            return values
        outcome = sandbox.outcome()
        results.append(outcome.failure or outcome.value)
        if outcome.failure and values == StepVerdict.WITH_SAVED:
            return StepVerdict.UNKNOWN
        if len(results) == 2 and results[0] == results[1]:
            return StepVerdict.UNAFFECTED
    return StepVerdict.AFFECTED if results[0] == results[2] else StepVerdict.UNKNOWN


def _finish_with_step(sandbox: Sandbox) -> None:
    global _sandbox
    _sandbox = sandbox
    try:
        node = torch._C._current_autograd_node()
        _spare_compiling(node)
        node.register_hook(lambda gradients, _: sandbox.finish(lambda: _digest(gradients)))
        # An old torch calls no hook that is added while its step runs, so the sandbox also ends with the pass.
        torch.autograd.Variable._execution_engine.queue_callback(lambda: sandbox.finish(_give_up))
    except Exception:
        sandbox.finish(_give_up)


def _spare_compiling(node: Any) -> None:
    """A compiled graph's backward is compiled at its first use, which writes files. It can run in eager mode."""
    if "torch._dynamo" in sys.modules:  # A compiled function may be calling `backward`, and would compile the hooks.
        torch._dynamo.config.disable = True
    function = getattr(node, "_forward_cls", None)
    module = getattr(getattr(function, "_lazy_backward_info", None), "bw_module", None)
    if function and module and function.compiled_bw is None:
        keeper = inspect.getclosurevars(function._backward_impl).nonlocals.get("backward_compiler", function)
        keeper.compiled_bw = torch._functorch.aot_autograd.make_boxed_func(module)


def on_step_raised() -> None:
    assert _sandbox
    _sandbox.finish(lambda: "raised")


def _give_up() -> NoReturn:
    raise Inconclusive(SandboxObstacle.FAILED, "the step's gradients could not be read")


def _digest(gradients: tuple[Any, ...]) -> tuple[int, list[bytes]]:
    _core.mute(1)
    written = _core.hash_step_writes()
    try:
        return written, [_contents(part) for gradient in gradients for part in _parts(gradient)]
    except Exception:
        _give_up()


def _parts(gradient: Any) -> list[Any]:
    if gradient is None or gradient._is_zerotensor():
        return []
    return [gradient._indices(), gradient._values()] if gradient.is_sparse else [gradient]


def _contents(tensor: Any) -> bytes:
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.detach() + 0  # The sign of a zero is no difference.
    [operand] = operands_in(tensor)
    return hashlib.sha256(memory.contents(operand.view)).digest()
