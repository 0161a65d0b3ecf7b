"""What is said about an event when its check fails, so that the finding is not lost with the wording."""

from __future__ import annotations

import contextlib

from tensorsan.diagnose import sources
from tensorsan.events import Event
from tensorsan.finding import Finding, Frame
from tensorsan.kinds import KINDS

# The likeliest kind for each type of event. A claim's type names its kind.
_KINDS = {
    "canary": "out-of-bounds-write",
    "overreach": "out-of-bounds-read",
    "metadata": "bad-metadata",
    "dangling-result": "use-after-free",
    "bad-free": "use-after-free",
    "borrowed": "use-after-free",
    "outside-view": "write-outside-view",
    "mutated-argument": "undeclared-mutation",
    "mutated-saved": "undeclared-mutation",
    "uninitialized": "uninitialized-read",
    "cuda-overrun": "out-of-bounds-write",
    "cuda-freed": "use-after-free",
    "cuda-strides": "strides-ignored",
    "cuda-index": "index-out-of-range",
    "cuda-wrong-device": "wrong-device",
    "cuda-refused": "launch-error",
    "cuda-race": "wrong-stream",
    "cuda-freed-early": "use-after-free",
}


def plain_finding(event: Event, why: str) -> Finding:
    """Relies on nothing in the event but its type."""
    parts = event["type"].split(":")
    kind = next((part for part in parts if part in KINDS), _KINDS.get(parts[0], "wild-access"))
    finding = Finding(
        kind, "note" if "note" in parts else KINDS[kind].severity, f"a {parts[0]!r} event was recorded here"
    )
    finding.notes = [f"there are no details, and the kind is a guess, because {why}"]
    finding.help = "the place is right; please report the missing details as a bug in tensorsan"
    with contextlib.suppress(Exception):
        finding.pid = int(event["pid"])
        site = event.get("culprit") or event["stack"][0]
        finding.culprit = Frame(str(site["file"]), int(site["position"][0]), str(site["function"]))
        file, (source,) = sources.look_up(finding.culprit.file, finding.culprit.line)
        finding.culprit = Frame(file, finding.culprit.line, finding.culprit.function, source=source or None)
    with contextlib.suppress(Exception):
        finding.rank = int(event["rank"])
    return finding
