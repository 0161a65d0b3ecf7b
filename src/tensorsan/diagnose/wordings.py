"""Which function words which evidence. Such a function returns None if the evidence shows no fault after all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensorsan.diagnose.context import Context
from tensorsan.events import Evidence, OperandsEvent
from tensorsan.finding import Finding

_Evidence = TypeVar("_Evidence", bound=Evidence)
Wording = Callable[[_Evidence, Context], Finding | None]

_wordings: dict[tuple[type[Evidence], str], Wording[Any]] = {}


def wording(of: type[_Evidence], kind: str = "") -> Callable[[Wording[_Evidence]], Wording[_Evidence]]:
    """Registers a function for a class of events. `OperandsEvent` has one for each `kind`."""

    def register(function: Wording[_Evidence]) -> Wording[_Evidence]:
        if _wordings.setdefault((of, kind), function) is not function:
            raise ValueError(f"{kind or of} has a wording already")
        return function

    return register


def wording_for(event: Evidence) -> Wording[Any]:
    return _wordings[type(event), event.kind if isinstance(event, OperandsEvent) else ""]
