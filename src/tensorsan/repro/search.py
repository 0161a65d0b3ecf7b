"""The state of shrinking: the best program so far, and the one way to replace it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tensorsan.repro.program import Program, is_complete, pruned, with_value

T = TypeVar("T")


class OutOfTime(Exception):
    pass


class Search:
    def __init__(self, program: Program, kind: str, has_fault: Callable[[Program], bool], deadline: float) -> None:
        self.history = [program]
        self.kind, self.deadline = kind, deadline
        self._has_fault = has_fault

    @property
    def best(self) -> Program:
        return self.history[-1]

    def offer(self, program: Program) -> bool:
        """Keeps the program if it has the same fault. Passes offer only simpler ones."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        program = pruned(program)
        if program == self.best or not is_complete(program) or not self._has_fault(program):
            return False
        self.history.append(program)
        return True

    def offer_value(self, place: int, value: object) -> bool:
        """Offers the best program with another value in one statement."""
        return self.offer(with_value(self.best, place, value))


def minimize(items: Sequence[T], works: Callable[[list[T]], bool], budget: int) -> list[T]:
    """Removes ever smaller runs of items for as long as `works` accepts the rest, asking at most `budget` times."""
    kept, size = list(items), max(len(items) // 2, 1)
    while kept and budget > 0:
        start = 0
        while start < len(kept) and budget > 0:
            budget -= 1
            if works(rest := kept[:start] + kept[start + size :]):
                kept = rest
            else:
                start += size
        if size == 1:
            break
        size = max(min(size, len(kept)) // 2, 1)
    return kept
