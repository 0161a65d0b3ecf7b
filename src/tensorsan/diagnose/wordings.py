"""Which function words which evidence. Such a function returns None if the evidence shows no fault after all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensorsan.diagnose.context import Context
from tensorsan.events import Evidence, OperandsEvent
from tensorsan.finding import Finding

_Evidence = TypeVar("_Evidence", bound=Evidence)
Wording = Callable[[_Evidence, Context], Finding | None]

_wordings: dict[type[Evidence] | str, Wording[Any]] = {}


def wording(of: type[_Evidence]) -> Callable[[Wording[_Evidence]], Wording[_Evidence]]:
    """Registers a function for a class of events."""
    return lambda function: _register(of, function)


def operands_wording(kind: str) -> Callable[[Wording[OperandsEvent]], Wording[OperandsEvent]]:
    """Registers a function for each `OperandsEvent` of one kind."""
    return lambda function: _register(kind, function)


def _register(key: type[Evidence] | str, function: Wording[Any]) -> Wording[Any]:
    if _wordings.setdefault(key, function) is not function:
        raise ValueError(f"{key} has a wording already")
    return function


def wording_for(event: Evidence) -> Wording[Any]:
    return _wordings[event.kind if isinstance(event, OperandsEvent) else type(event)]
