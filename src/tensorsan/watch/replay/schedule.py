"""Decides which calls are replayed, keeps their number in bounds, and says what was skipped.

The budget counts replayed calls and bytes, so that a program gets the same ones on any machine.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import torch

from tensorsan.events import Evidence, Route
from tensorsan.watch import _core, evidence, interpreter, start
from tensorsan.watch.codes import SandboxObstacle
from tensorsan.watch.foreign_call import ForeignCall
from tensorsan.watch.replay import edges, sandbox, strides, uninitialized
from tensorsan.watch.replay.sandbox import Inconclusive
from tensorsan.watch.torch import schemas

# How many calls a process may have replayed for one more to be taken on.
FIRST_REPLAYS = 64
# Odd layouts are rarer, and more often wrong, so they may go on for longer.
LAYOUT_REPLAYS = 128
# The functions that come first could use up the budget, so a function's first call has a larger one.
NEWCOMER_REPLAYS = 512
# A DataLoader starts several workers in each epoch, so each gets only a part of the first two.
WORKER_PART = 1 / 8
CALLS_PER_REPLAY = 1000  # So many native calls earn one more.
BYTES_PER_REPLAY = 16 << 20  # So many bytes of operands count as one more.
MAX_REPLAYS = 64  # Of one function, with plain layouts.
MAX_BYTES = 256 << 20
MAX_SETBACKS = 2
MAY_PASS = (SandboxObstacle.STUCK, SandboxObstacle.INTERRUPTED, SandboxObstacle.NO_FORK)  # Another try may go better.
MAX_POSTPONEMENTS = 256
# Nothing that can be counted tells how long a call is, so long calls need a guard. These are seconds of processor
# time in user mode. The replays of a short call take a few thousandths, and so never meet it.
LONG_SECONDS = 0.25
ALL_LONG_SECONDS = 5.0  # Then a function that had a long replay gets no more,
STALL_SECONDS = 60.0  # and then no function gets any.


@dataclass
class _History:
    """Of one function."""

    replays: Counter[bool] = field(default_factory=Counter)  # By whether its layouts were odd.
    is_long: bool = False
    setbacks: int = 0
    postponements: int = 0
    given_up: str | None = None


_spent = 0
_long_seconds = 0.0
_histories: defaultdict[tuple[str, str, int], _History] = defaultdict(_History)


def consider(call: ForeignCall, incomplete: bool, others_busy: bool) -> None:
    """Records what the experiments find."""
    global _spent, _long_seconds
    call.operands = [operand for operand in call.operands if operand.view.numel]
    # An operator that is written in Python has its native calls checked one by one.
    if not call.operands or (call.operator and schemas.is_defined_in_python(call.name)):
        return None
    all_calls, code = _core.sampled_call()
    # Function pointers may have no names to tell them apart. `check` has a log of its own, and so starts afresh.
    past = _histories[start.log_path(), call.name, code]
    has_layouts = not start.options().skips_layouts and strides.applies_to(call)
    has_layouts &= call.route is not Route.GENERATED  # Its strides are compiled in.
    size = sum({operand.view.base: operand.view.storage_bytes for operand in call.operands}.values())
    if reason := past.given_up or _obstacle(incomplete, size) or _shortage(past, has_layouts, all_calls):
        return _skip(call, reason)
    if others_busy:
        return _postpone(call, past, "other threads were inside native code, so the process could not be copied safely")
    if call.route is Route.NUMBA and not _is_compiled(call):
        return _postpone(call, past, "numba had yet to compile it")
    past.replays[has_layouts] += 1
    _spent += 1 + size // BYTES_PER_REPLAY
    seconds_before = sandbox.seconds_used
    _core.pause_alarm(True)
    try:
        found = _experiment_patiently(call, has_layouts, past)
    except Inconclusive as error:
        past.setbacks += 1
        if error.obstacle in MAY_PASS and past.setbacks < MAX_SETBACKS:
            return _postpone(call, past, error.why)
        past.given_up = error.why
        return _skip(call, error.why)
    finally:
        _core.pause_alarm(False)
        if (seconds := sandbox.seconds_used - seconds_before) > LONG_SECONDS:
            past.is_long = True
            _long_seconds += seconds
    if found:
        found.title = call.title
        if call.route is Route.INTERPRETER:
            interpreter.rehearse(call, found)
        evidence.record(found)
    return None


def _experiment_patiently(call: ForeignCall, has_layouts: bool, past: _History) -> Evidence | None:
    """A stalled machine can make a sandbox seem stuck once, and this may be the line's only call."""
    try:
        return _experiment(call, has_layouts)
    except Inconclusive as error:
        if past.setbacks or error.obstacle is not SandboxObstacle.STUCK:
            raise
    return _experiment(call, has_layouts)


def _experiment(call: ForeignCall, has_layouts: bool) -> Evidence | None:
    if has_layouts and (proof := strides.experiment(call)):
        return proof
    if call.route is not Route.GENERATED and (proof := edges.experiment(call)):
        return proof
    return uninitialized.experiment(call) if uninitialized.applies_to(call) else None


def _skip(call: ForeignCall, why: str) -> None:
    if call.route is Route.GENERATED:
        _core.unchecked("comparisons with unwritten memory in kernels from torch.compile", why)
    else:
        _core.unchecked(f"ignored strides and small over-reads in {call.name}", why)


def _postpone(call: ForeignCall, past: _History, why: str) -> None:
    """The next call from the same line takes this one's place."""
    _skip(call, why)
    past.postponements += 1
    if past.postponements <= MAX_POSTPONEMENTS:
        _core.sample_again()


def _obstacle(incomplete: bool, size: int) -> str | None:
    if torch.cuda.is_initialized():
        return "a process that uses CUDA cannot be copied safely"
    if incomplete or size > MAX_BYTES:
        return "its arguments are too many or too large to repeat the call"
    return None


def _shortage(past: _History, has_layouts: bool, all_calls: int) -> str | None:
    if start.options().unbudgeted:
        return None
    if not has_layouts and past.replays[False] >= MAX_REPLAYS:
        return f"it had been repeated {MAX_REPLAYS} times"
    is_newcomer = not past.replays[has_layouts]
    part = WORKER_PART if torch.utils.data.get_worker_info() else 1
    allowed = NEWCOMER_REPLAYS if is_newcomer else part * (LAYOUT_REPLAYS if has_layouts else FIRST_REPLAYS)
    if _spent >= allowed + all_calls // CALLS_PER_REPLAY:
        return f"the budget for repeating calls {'was used up' if is_newcomer else 'ran out after its first calls'}"
    if _long_seconds > (ALL_LONG_SECONDS if past.is_long and not is_newcomer else STALL_SECONDS):
        return "earlier repeats took too long"
    return None


def _is_compiled(call: ForeignCall) -> bool:
    """numba compiles inside the first call. Doing that here, once, saves each sandbox from doing it again."""
    dispatcher = call.function
    if not dispatcher.overloads and not call.kwargs and len(call.args) == dispatcher.py_func.__code__.co_argcount:
        with contextlib.suppress(Exception):  # The real call raises it again.
            dispatcher._compile_for_args(*call.args)
    return bool(dispatcher.overloads)
