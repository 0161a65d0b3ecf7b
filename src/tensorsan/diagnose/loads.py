"""Follows the log's records of library loads, and blames each library finding on the line that loaded its last part."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tensorsan.diagnose.scene import Scene
from tensorsan.events import Event
from tensorsan.finding import Finding, Step, Unchecked
from tensorsan.libraries.library import Library
from tensorsan.libraries.process import Process, Shelf
from tensorsan.libraries.search import library_path

_Placed = tuple[int, Finding]  # With the offset in the log at which it arose.


@dataclass
class _Life:
    """One process. The step at which it loaded a library is the offset of that load's event."""

    process: Process
    under_way: list[int] = field(default_factory=list)  # Innermost last: an extension's initializer may import.
    failures: list[tuple[int, str]] = field(default_factory=list)
    library_path: list[str] = field(default_factory=list)
    ending: Event = field(default_factory=dict)
    clashes: dict[object, _Placed] = field(default_factory=dict)


class Loads:
    def __init__(self) -> None:
        self._shelf = Shelf()
        self._lives: dict[int, _Life] = {}
        self._past: list[_Life] = []
        self._events: dict[int, Event] = {}
        self._done = -1
        self._library_path: list[str] = []

    def findings(self, events: dict[int, Event], others: Iterable[Finding], is_final: bool) -> dict[int, Finding]:
        """By offset in the log. What may yet turn out worse, or depends on how a process ends, waits for `is_final`."""
        self._events = events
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
                    while offset in found:  # An event is much longer than the findings of one load are many.
                        offset += 1
                    found[offset] = finding
        return found

    def unchecked(self) -> list[Unchecked]:
        return self._shelf.unchecked()

    def _follow(self, offset: int, event: Event) -> None:
        kind, pid = event["type"], event["pid"]
        if kind == "started" and pid in self._lives:  # It has run another program, or the number was used again.
            self._past.append(self._lives.pop(pid))
        if pid not in self._lives:  # A fork says nothing of its search path, and most likely has the latest.
            inherited = [] if kind == "started" else self._library_path
            self._lives[pid] = _Life(Process(self._shelf), library_path=inherited)
        life = self._lives[pid]
        if kind == "library-path":
            self._library_path = life.library_path = library_path(os.fsdecode(bytes.fromhex(event["details"])))
        elif kind == "load":
            life.under_way.append(offset)
        elif kind == "libraries":
            self._add(life, offset, event)
        elif kind == "load-ended":
            for start in [start for start in life.under_way if self._events[start]["path"] == event["path"]][-1:]:
                life.under_way.remove(start)
                life.failures += [(start, event["error"])] if "error" in event else []
        elif kind == "ending":
            life.ending = event["details"]
        elif kind == "fault" and event["count"] and "block" not in event:  # One near a tensor has a better explanation.
            running = [frame["library"] for frame in event.get("native", []) if "/" in frame.get("library", "")]
            self._crash(life, [os.path.realpath(path) for path in running if os.path.isfile(path)])

    def _add(self, life: _Life, offset: int, event: Event) -> None:
        process, entries = life.process, event["libraries"]
        if event["when"] == "start":  # The rest is Python's own, or was preloaded on purpose.
            entries = [entry for entry in entries if "-packages/" in entry["path"] or not entry.get("global")]
        if life.under_way and event["when"] != "fork":
            step, loads = life.under_way[-1], [entries]
        else:  # Nobody saw these being loaded, so each counts as a load of its own.
            step, loads = offset, [[entry] for entry in entries]
        deep = bool(self._events[step].get("flags", 0) & os.RTLD_DEEPBIND)
        for index, load in enumerate(loads):
            new = process.add([entry["path"] for entry in load], step + index, deep)
            process.make_global([entry["path"] for entry in load if entry.get("global")], step + index)
            if new and event["when"] != "fork":
                self._keep(life, process.clashes(new))

    def _crash(self, life: _Life, running: list[str]) -> None:
        loading: list[str] = []
        for start in life.under_way[-1:]:
            wanted, flags = self._events[start]["path"], self._events[start]["flags"]
            # The loader searches for a bare name, and the stack may show what it found.
            path = next((path for path in running if os.path.basename(path).startswith(wanted)), wanted)
            loading = life.process.would_load(path, life.library_path)
            life.process.add(loading, start, bool(flags & os.RTLD_DEEPBIND))
        self._keep(life, life.process.crashed(running, loading))

    def _keep(self, life: _Life, findings: Iterable[Finding]) -> None:
        """Keeps one clash for each set of packages. A warning may have been printed, so only a note is replaced."""
        for finding in findings:
            key = (finding.symbol or "").startswith("_ZGV"), frozenset(lib.group for lib in self._named(life, finding))
            if key not in life.clashes or (life.clashes[key][1].severity == "note" and finding.severity != "note"):
                life.clashes[key] = self._place(life, finding)

    def _at_end(self, life: _Life, complaints: str) -> Iterator[_Placed]:
        if life.under_way and not _is_alive(self._events[life.under_way[-1]]["pid"]):
            self._crash(life, [])  # An abort leaves no event.
        uncaught = bytes.fromhex(life.ending.get("uncaught", "")).decode()
        for start, error in life.failures:
            for finding in life.process.failed_load(self._events[start]["path"], life.library_path, error, uncaught):
                yield start, self._blame(finding, start, "this load failed")
        findings = list(life.process.duplicates())
        findings += life.process.missing_gpu_code(life.ending.get("gpus", []), f"{complaints}\n{uncaught}")
        yield from (self._place(life, finding) for finding in findings)

    def _named(self, life: _Life, finding: Finding) -> list[Library]:
        """The finding's libraries, in the order in which they were loaded."""
        return [library for library in life.process.history.loaded_at if library.path in finding.libraries]

    def _place(self, life: _Life, finding: Finding) -> _Placed:
        first, *_, last = self._named(life, finding) * 2
        earlier, start = (self._event_of(life.process.history.loaded_at[library]) for library in (first, last))
        when = self._events[start].get("when")
        placed = self._blame(finding, start, f"{last.name} was {'in use' if when == 'call' else 'loaded'} here")
        if when == "exit":
            return start, dataclasses.replace(placed, culprit=None, callers=[], label=None)
        if when in ("start", "fork", "before"):  # Noticed here, but loaded somewhere before.
            return start, dataclasses.replace(placed, label=f"{last.name} was loaded before this")
        frame = Scene(self._events[earlier]).culprit
        if frame and frame != placed.culprit and self._events[earlier]["type"] == "load":
            placed.story = [Step("loaded", frame, f"{first.name} was loaded here")]
        return start, placed

    def _event_of(self, step: int) -> int:
        return max(offset for offset in self._events if offset <= step)

    def _blame(self, finding: Finding, offset: int, label: str) -> Finding:
        details = {name: getattr(finding, name) for name in ("libraries", "symbol", "notes", "help")}
        placed = Scene(self._events[offset]).finding(finding.kind, finding.message, label=label, **details)
        return dataclasses.replace(placed, severity=finding.severity)


def _is_alive(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/maps")
