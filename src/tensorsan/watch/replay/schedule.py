"""Decides which calls are repeated, keeps the time that takes in bounds, and says what was skipped."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter

from tensorsan.checks.claim import Claim
from tensorsan.watch import _core, claims
from tensorsan.watch.foreign_call import Argument, ForeignCall
from tensorsan.watch.replay import edges, strides, unwritten
from tensorsan.watch.replay.sandbox import Inconclusive
from tensorsan.watch.torch import schemas

# Seconds that repeats may take in all: this much at first, and then a share of the program's own time.
FIRST_SECONDS = 3.0
SHARE = 0.01
# Odd layouts are rarer, and more often wrong, so they may go on for longer.
LAYOUT_SECONDS = 10.0
# So that the functions which come first do not use up the time for all the others.
NEWCOMER_SECONDS = 30.0
# A DataLoader starts several workers in each epoch, so each gets only a part of the first two.
WORKER_PART = 0.1
DEADLINE_SECONDS = 10.0
MAX_BYTES = 256 << 20
MAX_REPEATS = 64

tries_layouts = True

_began = time.monotonic()
_spent = 0.0
_given_up: set[str] = set()
_repeats: Counter[tuple[str, bool]] = Counter()  # By function, and whether its layouts were odd.


def consider(call: ForeignCall, incomplete: bool, others_busy: bool) -> Argument | None:
    """Records what the repeats find. Returns an argument whose unwritten elements matter, for the core to report."""
    global _spent
    call.arguments = [argument for argument in call.arguments if argument.view.numel]
    name = call.name
    # An operator that is written in Python has its native calls checked one by one.
    if not call.arguments or name in _given_up or (call.operator and schemas.is_defined_in_python(name)):
        return None
    has_layouts = tries_layouts and strides.applies_to(call)
    if not has_layouts and _repeats[name, False] >= MAX_REPEATS:
        return None
    if reason := _obstacle(call, incomplete, others_busy, has_layouts):
        _skip(name, reason)
        return None
    if call.route == "numba" and not _is_compiled(call):
        return None
    _repeats[name, has_layouts] += 1
    start = time.monotonic()
    try:
        claim: Claim | None = strides.examine(call, start + DEADLINE_SECONDS) if has_layouts else None
        claim = claim or edges.examine(call, time.monotonic() + DEADLINE_SECONDS)
        if not claim and unwritten.applies_to(call):
            found = unwritten.examine(call, time.monotonic() + DEADLINE_SECONDS)
            if isinstance(found, Argument):
                return found
            claim = found
    except Inconclusive as reason:
        _given_up.add(name)
        _skip(name, str(reason))
        return None
    finally:
        _spent += time.monotonic() - start
    if claim:
        claims.record(claim.about(call.title) if call.title else claim)
    return None


def _skip(name: str, why: str) -> None:
    _core.unchecked(f"ignored strides and small over-reads in {name}", why)


def _obstacle(call: ForeignCall, incomplete: bool, others_busy: bool, has_layouts: bool) -> str | None:
    if sys.modules["torch"].cuda.is_initialized():
        return "a process that uses CUDA cannot be copied safely"
    if others_busy:
        return "other threads were inside native code, so the process could not be copied safely"
    if incomplete or sum({a.view.base: a.view.storage_bytes for a in call.arguments}.values()) > MAX_BYTES:
        return "its arguments are too many or too large to repeat the call"
    is_newcomer = (call.name, has_layouts) not in _repeats
    part = WORKER_PART if sys.modules["torch"].utils.data.get_worker_info() else 1
    allowed = NEWCOMER_SECONDS if is_newcomer else part * (LAYOUT_SECONDS if has_layouts else FIRST_SECONDS)
    if _spent <= allowed + SHARE * (time.monotonic() - _began):
        return None
    return f"the time set aside for repeating calls {'was used up' if is_newcomer else 'ran out after its first calls'}"


def _is_compiled(call: ForeignCall) -> bool:
    """numba compiles inside the first call. Doing that here, once, saves each copy from doing it again."""
    dispatcher = call.function
    if not dispatcher.overloads and not call.kwargs and len(call.args) == dispatcher.py_func.__code__.co_argcount:
        with contextlib.suppress(Exception):  # The real call raises it again.
            dispatcher._compile_for_args(*call.args)
    return bool(dispatcher.overloads)
