"""Turns the event log into findings."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable

from tensorsan.diagnose import (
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
from tensorsan.diagnose.claim import Claim
from tensorsan.diagnose.cuda import launch, launches, memory, streams
from tensorsan.diagnose.loads import Loads
from tensorsan.diagnose.plain import plain_finding
from tensorsan.diagnose.scene import Scene
from tensorsan.events import Event
from tensorsan.finding import Finding, Report, Unchecked, describe_failure, merge, merge_unchecked
from tensorsan.log import LogReader, read_log

LIBRARY_TRIES = 8

CHECKS: dict[str, Callable[[Scene], Finding | None]] = {
    "fault": faults.diagnose,
    "canary": bounds.from_canary,
    "overreach": bounds.from_overreach,
    "metadata": metadata.diagnose,
    "dangling-result": lifetime.from_result,
    "bad-free": lifetime.from_bad_free,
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


def _diagnose_or_plain(event: Event) -> Finding | None:
    try:
        return diagnose(event)
    except Exception as error:
        return plain_finding(event, "its record is incomplete" if event.get("cut") else describe_failure(error))


def findings_since(log: str, offset: int) -> list[Finding]:
    """One for each event that has a finding of its own, so none about libraries."""
    events = read_log(log, offset)[0].values()
    return [finding for event in events if event["count"] and (finding := _diagnose_or_plain(event))]


class Diagnosis:
    """Follows one log. Each event is parsed and worded once; its count is read anew each time.

    Findings are merged only by variant, so that `Suppressions.apply` can still tell them apart.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.events: dict[int, Event] = {}
        self.started: set[int] = set()  # The processes that have said that they are watched.
        self._reader = LogReader(path)
        self._checked: dict[int, Event] = {}
        self._findings: dict[int, Finding | None] = {}
        self._told: dict[int, int] = {}
        self._loads = Loads()
        self._failures: dict[Unchecked, None] = {}

    def can_read(self) -> bool:
        try:
            self._reader.reopen()
        except OSError:
            return False
        return True

    def _update(self) -> None:
        new = self._reader.read_new()
        self.events |= new
        self._checked |= {offset: event for offset, event in new.items() if event["type"].partition(":")[0] in CHECKS}
        self.started |= {event.get("pid", 0) for event in new.values() if event["type"] == "started"}
        sources.learn_cells(event for event in new.values() if event["type"] == "cell")
        for offset, event in self._checked.items():
            with contextlib.suppress(ValueError):  # It is being rewritten.
                event["count"] = self._reader.count_at(offset)

    def by_offset(self, is_final: bool = False) -> dict[int, Finding]:
        self._update()
        current = {}
        for offset, event in self._checked.items():
            if event["count"] and offset not in self._findings:
                self._findings[offset] = _diagnose_or_plain(event)
            if event["count"] and (finding := self._findings[offset]):
                if finding.count != event["count"]:
                    finding = self._findings[offset] = dataclasses.replace(finding, count=event["count"])
                current[offset] = finding
        return dict(sorted((current | self._about_libraries(current, is_final)).items()))

    def _about_libraries(self, others: dict[int, Finding], is_final: bool) -> dict[int, Finding]:
        # `Loads` goes on after the event that it failed on, so a further try gets further.
        for _ in range(LIBRARY_TRIES):
            try:
                return self._loads.findings(self.events, others.values(), is_final)
            except Exception as error:
                self._failures[Unchecked("some clashes between libraries", describe_failure(error))] = None
        return {}

    def news(self, pid: int | None = None) -> list[Finding]:
        """The findings that are new or have happened again since the last time, counted from then."""
        current = {offset: finding for offset, finding in self.by_offset().items() if pid in (None, finding.pid)}
        told = self._told
        self._told = told | {offset: finding.count for offset, finding in current.items()}
        changes = ((finding, finding.count - told.get(offset, 0)) for offset, finding in current.items())
        return merge((dataclasses.replace(f, count=count) for f, count in changes if count > 0), by_variant=True)

    def program_handles_errors(self) -> bool:
        """Whether the program has asked for exceptions with `enable()`."""
        return any(event["type"] == "enabled" for event in self.events.values())

    def report(self) -> Report:
        findings = merge(self.by_offset(is_final=True).values(), by_variant=True)
        gaps = (self._reader.read_again(offset) for offset, e in self.events.items() if e["type"] == "unchecked")
        unchecked = [
            Unchecked(gap["what"], gap["why"], int(gap.get("times", "").strip() or 1))
            for gap in gaps
            if gap and "why" in gap
        ]
        return Report(findings, merge_unchecked([*unchecked, *self._loads.unchecked(), *self._failures]))
