"""Finds out whether a call's result depends on uninitialized memory without becoming NaN, as a comparison does."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorsan.events import OperandsEvent
from tensorsan.watch import _core
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand
from tensorsan.watch.replay import results
from tensorsan.watch.replay.results import Values
from tensorsan.watch.replay.sandbox import Sandbox

MAX_SUSPECTS = 6
# Replays put 8192.0 and -8192.0, which are exact in each of these dtypes, into the uninitialized elements.
TEST_VALUES = {"float64": bytes(6) + b"\xc0\x40", "float32": b"\0\0\0\x46", "bfloat16": b"\0\x46", "float16": b"\0\x70"}
SIGN = 0x80
OWN = -1  # In place of an operand's index: the tensors that the call makes.

Output = tuple[int, int, bytes | None]  # As `_core.expect_dependence` takes it.


def applies_to(call: ForeignCall) -> bool:
    return call.may_allocate or any(map(_is_suspect, call.operands))


def _is_suspect(operand: LiveOperand) -> bool:
    block = _core.block_at(operand.view.base) if operand.view.dtype in TEST_VALUES and operand.from_torch else None
    return block is not None and block.may_be_uninitialized


def experiment(call: ForeignCall) -> OperandsEvent | None:
    """Tells the core which outputs depend on an operand's uninitialized elements, so that it can follow them.

    Returns evidence if those elements are in a tensor that the call makes itself.
    """
    found = Sandbox(functools.partial(_find_guilty, call), call.storages).value()
    if found is None:
        return None
    suspect, outputs = found
    if suspect == OWN:
        return OperandsEvent(kind="uninitialized-read", operands=[])
    for output in outputs:
        _core.expect_dependence(call.operands[suspect].view.data, *output)
    return None


def _find_guilty(call: ForeignCall) -> tuple[int, list[Output]] | None:
    """Runs in the sandbox."""
    call.unbox()
    suspects = [index for index, operand in enumerate(call.operands) if _is_suspect(operand)]
    suspects += [OWN] * call.may_allocate

    def replay(negative: Sequence[int]) -> Any:
        return Sandbox(functools.partial(_replay, call, suspects, negative)).outcome().value

    baseline = replay([])
    if not _differ(baseline, replay(suspects)):
        return None
    for suspect in suspects[:MAX_SUSPECTS]:
        other = replay([suspect])
        # A kernel that reads the clock, or whose threads race, differs from itself.
        if _differ(baseline, other) and replay([]) == baseline and replay([suspect]) == other:
            return suspect, list(_dependent_outputs(call, baseline, other))
    return None


def _dependent_outputs(call: ForeignCall, first: list[Any], second: list[Any]) -> Iterator[Output]:
    returned = len(first) - len(call.operands)
    for place, (a, b) in enumerate(zip(first, second, strict=False)):
        a, b = _without_test_values(a, b)
        if len(first) == len(second) and results.agree(a, b):
            continue
        if len(first) != len(second) or not isinstance(a, Values) or a.shape != getattr(b, "shape", None):
            yield 0, 0, None  # A number, or the size of a result.
            continue
        flags = bytes(a.differing(b).flatten().tolist())
        if place >= returned:
            yield call.operands[place - returned].view.data, 0, flags
        else:
            yield 0, sum(isinstance(each, Values) for each in first[:place]), flags


def _replay(call: ForeignCall, suspects: Sequence[int], negative: Sequence[int]) -> list[Any]:
    for suspect in [*negative, *suspects]:
        sign = SIGN * (suspect in negative)
        if suspect == OWN:
            _core.sandbox_allocate(False, False, TEST_VALUES["float32"][-1] | sign)
        else:
            view = call.operands[suspect].view
            _core.sandbox_refill(view.base, TEST_VALUES[view.dtype][:-1] + bytes([TEST_VALUES[view.dtype][-1] | sign]))
    result = call.function(*call.args, **call.kwargs)
    _core.sandbox_allocate(False, False, 0)
    return results.with_operands(result, call)


def _differ(first: list[Any] | None, second: list[Any] | None) -> bool:
    if first is None or second is None or first == second:
        return False
    if len(first) != len(second):
        return True
    return not all(results.agree(*_without_test_values(a, b)) for a, b in zip(first, second, strict=True))


def _without_test_values(first: Any, second: Any) -> tuple[Any, Any]:
    """A test value that was left alone, copied or converted differs only in its sign, which is no dependence."""
    if first == second or not isinstance(first, Values) or not isinstance(second, Values):
        return first, second
    if len(first.data) != len(second.data):
        return first, second
    data = bytearray(first.data), bytearray(second.data)
    a, b = (torch.frombuffer(each, dtype=torch.uint8) for each in data)
    is_test_value = (a < SIGN) & (b == a | SIGN)
    a[is_test_value] = b[is_test_value] = 0
    return dataclasses.replace(first, data=bytes(data[0])), dataclasses.replace(second, data=bytes(data[1]))
