"""Follows the log's records of library loads, and blames each library finding on the line that loaded its last part."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tensorsan.diagnose.context import Location
from tensorsan.events import Ending, Event, Fault, Libraries, LibraryPath, Load, LoadEnded, Malformed, Occasion, Started
from tensorsan.finding import Finding, Step, Unchecked
from tensorsan.libraries.library import Library
from tensorsan.libraries.process import Process, Shelf
from tensorsan.libraries.search import library_path
from tensorsan.processes import is_running

LIBRARY_GAP = "some clashes between libraries"
_OWN_TYPES = {each.TYPE for each in (Load, LoadEnded, Libraries, LibraryPath, Ending)}

_Placed = tuple[int, Finding]  # With the offset in the log at which it arose.


@dataclass
class _Life:
    """One process. The step at which it loaded a library is the offset of that load's event."""

    process: Process
    under_way: dict[int, Load] = field(default_factory=dict)  # Innermost last: an extension's initializer may import.
    failures: list[tuple[int, Load, str]] = field(default_factory=list)
    library_path: list[str] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)
    clashes: dict[object, _Placed] = field(default_factory=dict)


class Loads:
    def __init__(self) -> None:
        self._shelf = Shelf()
        self._lives: dict[int, _Life] = {}
        self._past: list[_Life] = []
        self._events: dict[int, Load | Libraries] = {}
        self._gaps: list[Unchecked] = []
        self._done = -1
        self._library_path: list[str] = []

    def findings(self, events: dict[int, Event], others: Iterable[Finding], is_final: bool) -> dict[int, Finding]:
        """By offset in the log. What may yet turn out worse, or depends on how a process ends, waits for `is_final`."""
        for offset, event in events.items():
            if offset > self._done:
                self._done = offset
                self._follow(offset, event)
        complaints = "\n".join(text for finding in others for text in (finding.message, *finding.notes))
        found: dict[int, Finding] = {}
        for life in [*self._past, *self._lives.values()]:
            late = list(self._at_end(life, complaints)) if is_final else []
            for offset, finding in [*life.clashes.values(), *late]:
                if is_final or finding.severity != "note":
                    # An event has more bytes than a load has findings, so the next offsets are still its own.
                    while offset in found:
                        offset += 1
                    found[offset] = finding
        return found

    def unchecked(self) -> list[Unchecked]:
        return [*self._shelf.unchecked(), *dict.fromkeys(self._gaps)]

    def _follow(self, offset: int, event: Event) -> None:
        life = self._life_of(event)
        match event:
            case LibraryPath():
                self._library_path = life.library_path = library_path(os.fsdecode(bytes.fromhex(event.path)))
            case Load():
                self._events[offset] = life.under_way[offset] = event
            case Libraries():
                self._events[offset] = event
                self._add(life, offset, event)
            case LoadEnded():
                for start in [start for start, load in life.under_way.items() if load.path == event.path][-1:]:
                    load = life.under_way.pop(start)
                    if event.error is not None:
                        life.failures.append((start, load, event.error))
            case Ending():
                life.ending = event
            case Fault(block=None) if event.count:  # One near a tensor has a better explanation.
                running = [place.library for place in event.native if place.library and "/" in place.library]
                self._crash(life, [os.path.realpath(path) for path in running if os.path.isfile(path)])
            case Malformed() if event.type in _OWN_TYPES:
                self._gaps.append(Unchecked(LIBRARY_GAP, event.failure))

    def _life_of(self, event: Event) -> _Life:
        is_start = isinstance(event, Started)
        if is_start and event.pid in self._lives:  # It has run another program, or the number was used again.
            self._past.append(self._lives.pop(event.pid))
        if event.pid not in self._lives:  # A fork says nothing of its search path, and most likely has the latest.
            self._lives[event.pid] = _Life(Process(self._shelf), library_path=[] if is_start else self._library_path)
        return self._lives[event.pid]

    def _add(self, life: _Life, offset: int, event: Libraries) -> None:
        process, entries = life.process, event.libraries
        if event.when is Occasion.START:  # The rest is Python's own, or was preloaded on purpose.
            entries = [entry for entry in entries if "-packages/" in entry.path or not entry.global_]
        if life.under_way and event.when is not Occasion.FORK:
            step, loads = max(life.under_way), [entries]
            deep = bool(life.under_way[step].flags & os.RTLD_DEEPBIND)
        else:  # Nobody saw these being loaded, so each counts as a load of its own.
            step, loads, deep = offset, [[entry] for entry in entries], False
        for index, load in enumerate(loads):
            new = process.add([entry.path for entry in load], step + index, deep)
            process.make_global([entry.path for entry in load if entry.global_], step + index)
            if new and event.when is not Occasion.FORK:
                self._keep(life, process.clashes(new))

    def _crash(self, life: _Life, running: list[str]) -> None:
        loading: list[str] = []
        for start, load in list(life.under_way.items())[-1:]:
            # The loader searches for a bare name, and the stack may show what it found.
            path = next((path for path in running if os.path.basename(path).startswith(load.path)), load.path)
            loading = life.process.would_load(path, life.library_path)
            life.process.add(loading, start, bool(load.flags & os.RTLD_DEEPBIND))
        self._keep(life, life.process.crashed(running, loading))

    def _keep(self, life: _Life, findings: Iterable[Finding]) -> None:
        """Keeps one clash for each set of packages. A warning may have been printed, so only a note is replaced."""
        for finding in findings:
            key = (finding.symbol or "").startswith("_ZGV"), frozenset(lib.group for lib in self._named(life, finding))
            if key not in life.clashes or (life.clashes[key][1].severity == "note" and finding.severity != "note"):
                life.clashes[key] = self._place(life, finding)

    def _at_end(self, life: _Life, complaints: str) -> Iterator[_Placed]:
        if life.under_way and not is_running(life.under_way[max(life.under_way)].pid):
            self._crash(life, [])  # An abort leaves no event.
        uncaught = bytes.fromhex(life.ending.uncaught).decode()
        for start, load, error in life.failures:
            for finding in life.process.failed_load(load.path, life.library_path, error, uncaught):
                yield start, self._blame(finding, start, "this load failed")
        findings = list(life.process.duplicates())
        findings += life.process.missing_gpu_code(life.ending.gpus, f"{complaints}\n{uncaught}")
        yield from (self._place(life, finding) for finding in findings)

    def _named(self, life: _Life, finding: Finding) -> list[Library]:
        """The finding's libraries, in the order in which they were loaded."""
        return [library for library in life.process.history.loaded_at if library.path in finding.libraries]

    def _place(self, life: _Life, finding: Finding) -> _Placed:
        first, *_, last = self._named(life, finding) * 2
        earlier, start = (self._event_of(life.process.history.loaded_at[library]) for library in (first, last))
        event = self._events[start]
        when = event.when if isinstance(event, Libraries) else Occasion.LOAD
        placed = self._blame(finding, start, f"{last.name} was {'in use' if when is Occasion.CALL else 'loaded'} here")
        if when is Occasion.EXIT:
            return start, dataclasses.replace(placed, culprit=None, callers=[], label=None)
        if when in (Occasion.START, Occasion.FORK, Occasion.BEFORE_LOAD):  # Noticed here, but loaded somewhere before.
            return start, dataclasses.replace(placed, label=f"{last.name} was loaded before this")
        frame = Location(self._events[earlier]).culprit
        if frame and frame != placed.culprit and isinstance(self._events[earlier], Load):
            placed.story = [Step("loaded", frame, f"{first.name} was loaded here")]
        return start, placed

    def _event_of(self, step: int) -> int:
        return max(offset for offset in self._events if offset <= step)

    def _blame(self, finding: Finding, offset: int, label: str) -> Finding:
        blamed = Finding(finding.kind, finding.severity, finding.message, label=label, help=finding.help)
        blamed.libraries, blamed.symbol, blamed.notes = finding.libraries, finding.symbol, list(finding.notes)
        return Location(self._events[offset]).place(blamed)
