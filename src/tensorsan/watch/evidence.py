"""Records the evidence that the checks in Python have found."""

from __future__ import annotations

import json

from tensorsan import wire
from tensorsan.events import Event, Evidence, Site
from tensorsan.watch import _core


def record(evidence: Evidence) -> None:
    """The core adds the running line and calls. An error may end the process here."""
    _core.emit(*_encoded(evidence))


def forward(evidence: Evidence) -> None:
    """For evidence that has its own stack, such as a sandbox's."""
    _core.forward(*_encoded(evidence))


def note(event: Event) -> None:
    """For an event that is no evidence, and has no line."""
    _core.note(event.TYPE, json.dumps(wire.encode(event)))


def site(described: tuple[str, str, tuple[int, int, int, int]] | None) -> Site | None:
    """From the form in which the core gives one."""
    return Site(file=described[0], function=described[1], position=list(described[2])) if described else None


def _encoded(evidence: Evidence) -> tuple[str, str, bool]:
    return wire.type_of(evidence), json.dumps(wire.encode(evidence)), evidence.severity == "error"
