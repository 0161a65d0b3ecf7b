"""Turns the event log into findings."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tensorsan.checks import (
    bounds,
    faults,
    lifetime,
    lost_write,
    metadata,
    mutation,
    outside_view,
    sources,
    uninitialized,
)
from tensorsan.checks.claim import Claim
from tensorsan.checks.cuda import launch, launches, memory, streams
from tensorsan.checks.loads import Loads
from tensorsan.checks.scene import Scene
from tensorsan.events import Event, read_log
from tensorsan.finding import Finding, Report, Unchecked, merge, merge_unchecked

CHECKS: dict[str, Callable[[Scene], Finding | None]] = {
    "fault": faults.diagnose,
    "canary": bounds.from_canary,
    "overreach": bounds.from_overreach,
    "metadata": metadata.diagnose,
    "dangling-result": lifetime.from_result,
    "borrowed": lifetime.from_borrowed,
    "outside-view": outside_view.diagnose,
    "mutated-argument": mutation.of_argument,
    "mutated-saved": mutation.of_saved,
    "uninitialized": uninitialized.diagnose,
    "lost-write": lost_write.diagnose,
    "cuda-overrun": memory.overrun,
    "cuda-freed": memory.freed,
    "cuda-strides": memory.ignored_strides,
    "cuda-index": memory.bad_index,
    "cuda-fault": launches.fault,
    "cuda-wrong-device": launches.wrong_device,
    "cuda-refused": launches.refused,
    "cuda-race": streams.race,
    "cuda-freed-early": streams.freed_early,
    "claim": lambda scene: scene.claimed(Claim.of(scene.event["details"])),
}


def diagnose(event: Event) -> Finding | None:
    check = CHECKS.get(event["type"].partition(":")[0])
    finding = check(Scene(event)) if check else None
    return launch.add_launch(finding, event) if finding else None


def findings_since(log: str, offset: int) -> list[Finding]:
    """One for each event that has a finding of its own, so none about libraries."""
    events = read_log(log, offset)[0].values()
    return [finding for event in events if event["count"] and (finding := diagnose(event))]


class Diagnosis:
    """Follows one log. Each event is worded once; its count is read anew each time."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.events: dict[int, Event] = {}
        self._findings: dict[int, Finding | None] = {}
        self._told: dict[int, int] = {}
        self._loads = Loads()

    def by_offset(self, is_final: bool = False) -> dict[int, Finding]:
        self.events = read_log(self.path)[0]
        current = {}
        sources.learn_cells(event for event in self.events.values() if event["type"] == "cell")
        for offset, event in self.events.items():
            if event["count"] and offset not in self._findings:
                self._findings[offset] = diagnose(event)
            if event["count"] and (finding := self._findings[offset]):
                current[offset] = dataclasses.replace(finding, count=event["count"])
        current |= self._loads.findings(self.events, current.values(), is_final)
        return dict(sorted(current.items()))

    def news(self, pid: int | None = None) -> list[Finding]:
        """The findings that are new or have happened again since the last time, counted from then."""
        current = {offset: finding for offset, finding in self.by_offset().items() if pid in (None, finding.pid)}
        told = self._told
        self._told = told | {offset: finding.count for offset, finding in current.items()}
        changes = ((finding, finding.count - told.get(offset, 0)) for offset, finding in current.items())
        return merge(dataclasses.replace(finding, count=count) for finding, count in changes if count > 0)

    def program_handles_errors(self) -> bool:
        """Whether the program has asked for exceptions with `enable()`."""
        return any(event["type"] == "enabled" for event in self.events.values())

    def report(self) -> Report:
        findings = merge(self.by_offset(is_final=True).values())
        unchecked = [
            Unchecked(event["what"], event["why"], int(event.get("times", "").strip() or 1))
            for event in self.events.values()
            if event["type"] == "unchecked"
        ]
        return Report(findings, merge_unchecked(unchecked + self._loads.unchecked()))
