"""What is said about evidence that cannot be worded, so that the finding is not lost with its wording."""

from __future__ import annotations

import contextlib

from tensorsan.diagnose import sources
from tensorsan.diagnose.context import rank_of
from tensorsan.events import Evidence, Malformed
from tensorsan.finding import Finding, Frame
from tensorsan.kinds import KINDS
from tensorsan.wire import type_of


def plain_finding(event: Evidence | Malformed, failure: str) -> Finding:
    """Relies on nothing in the event but its type."""
    name = type_of(event).partition(":")[0]
    severity = KINDS[event.kind].severity
    finding = Finding(event.kind, "note" if event.note else severity, f"a {name!r} event was recorded here")
    why = "its record is incomplete" if event.cut else failure
    finding.notes = [f"there are no details, and the kind is a guess, because {why}"]
    finding.help = "the place is right; please report the missing details as a bug in tensorsan"
    finding.pid = event.pid
    with contextlib.suppress(Exception):
        site = event.culprit or event.stack[0]
        finding.culprit = Frame(site.file, site.position[0], site.function)
        file, (source,) = sources.look_up(site.file, finding.culprit.line)
        finding.culprit = Frame(file, finding.culprit.line, site.function, source=source or None)
    with contextlib.suppress(Exception):
        finding.rank = rank_of(event)
    return finding
