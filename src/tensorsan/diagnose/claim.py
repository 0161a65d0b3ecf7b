"""A check's conclusion, before it is told where in the program it was reached."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tensorsan.events import Event
from tensorsan.geometry import View
from tensorsan.kinds import KINDS, Severity

# Stands for the running call in a claim's text. A NUL cannot be part of any name.
CALL = "\0call"


@dataclass
class Claim:
    """Made inside the watched process, and sent through the log as JSON."""

    kind: str
    message: str
    label: str
    help: str
    view: View | None = None
    notes: list[str] = field(default_factory=list)
    # The bytes that were touched, from the start of the view's storage.
    access: str | None = None
    access_offset: int | None = None
    access_bytes: int | None = None
    draws: bool = False
    native: list[Event] = field(default_factory=list)
    is_note: bool = False  # A correct program could have left the same evidence. `help` says what would settle it.
    may_stop: bool = True  # False makes a warning of a kind that is usually an error.

    @property
    def severity(self) -> Severity:
        return "note" if self.is_note else KINDS[self.kind].severity if self.may_stop else "warning"

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Claim:
        stored = {name: value for name, value in fields.items() if name != "severity"}
        return cls(**{**stored, "view": View.of(fields["view"]) if fields["view"] else None})

    def about(self, call: str) -> Claim:
        """With the call's name filled in."""
        message, advice, *notes = (text.replace(CALL, call) for text in (self.message, self.help, *self.notes))
        return replace(self, message=message, help=advice, notes=notes)


class Memory(Protocol):
    def first_outside(self, view: View, low: int, high: int) -> int | None:
        """The address of an element that is not in [low, high]."""

    def integer(self, address: int, itemsize: int) -> int: ...
