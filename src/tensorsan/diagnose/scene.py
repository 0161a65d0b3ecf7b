"""Where an event happened: the user's line, the running call, and the blocks involved."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from tensorsan.diagnose import sources, symbols
from tensorsan.diagnose.claim import Claim
from tensorsan.events import Event
from tensorsan.finding import Access, Finding, Frame, Step, TensorInfo
from tensorsan.geometry import View, dense_strides
from tensorsan.grammar import article
from tensorsan.kinds import KINDS, Severity
from tensorsan.views.picture import draw


def frame_of(site: Event | None) -> Frame | None:
    if not site:
        return None
    line, column, end_line, end_column = site["position"]
    file, (source, last) = sources.look_up(site["file"], line, end_line)
    if not source or column < 0:
        return Frame(file, line, site["function"], source=source or None)
    start, end = _characters(source, column), _characters(last, end_column)
    return Frame(file, line, site["function"], start, end_line, end, source)


def _characters(text: str, byte_column: int) -> int:
    return len(text.encode(errors="replace")[:byte_column].decode(errors="ignore"))


@dataclass
class Block:
    """One allocation, as an event describes it."""

    fields: Event

    @property
    def start(self) -> int:
        return int(self.fields["data"])

    @property
    def size(self) -> int:
        return int(self.fields["size"])

    @property
    def view(self) -> View:
        dtype, itemsize = self.fields.get("dtype", "uint8"), self.fields.get("itemsize", 1)
        shape = tuple(self.fields.get("shape", [self.size]))
        return View(self.start, self.start, self.size, dtype, itemsize, shape, dense_strides(shape, itemsize))

    def __str__(self) -> str:
        noun = "NumPy array" if self.fields.get("numpy") else "tensor"
        return article(f"{self.view} {noun}" if "dtype" in self.fields else f"{self.size:,}-byte {noun}")

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.start - self.size + 1, 0)

    def story(self, *roles: str) -> list[Step]:
        by = {role: self.fields.get(f"{role}_by", "") for role in roles}
        labels = {
            "made": "made here",
            "exposed": _exposure_label(by.get("exposed", "")),
            "freed": f"moved here by {by.get('freed')}, which freed its old memory" if self.was_moved else "freed here",
        }
        frames = {role: frame_of(self.fields.get(role)) for role in roles}
        if frames.get("exposed") == frames.get("made"):  # Native code made it, and had the address from the start.
            frames.pop("exposed", None)
        return [Step(role, frame, labels[role]) for role, frame in frames.items() if frame]

    @property
    def was_moved(self) -> bool:
        return any(part in self.fields.get("freed_by", "") for part in ("resize_", "share_memory", "::set_"))


def _exposure_label(how: str) -> str:
    if how == "numpy()":
        return "shared with NumPy here"
    if "dlpack" in how:
        return "exported through DLPack here"
    return "its address was taken here" if how.endswith("()") or how.startswith(".") else "handed to native code here"


class Scene:
    def __init__(self, event: Event) -> None:
        self.event = event
        self.stack = [frame for frame in map(frame_of, event.get("stack", [])) if frame]
        self.culprit = frame_of(event.get("culprit")) or next(iter(self.stack), None)
        self.calls: list[Event] = event.get("calls", [])
        running = [call for call in self.calls if call.get("running") and call["kind"] != "node"]
        # Of torch's operators, the user knows the outermost. Foreign code matters wherever it is.
        self.call = next((call for call in reversed(running) if call["kind"] == "foreign"), next(iter(running), None))

    @property
    def block(self) -> Block | None:
        return Block(self.event["block"]) if "block" in self.event else None

    @property
    def view(self) -> View:
        return View.of(self.event["view"])

    @property
    def call_name(self) -> str | None:
        if self.call is None:
            return None
        if "code" in self.call:
            return symbols.describe(self.call["code"]).function or f"a {self.call['name']} function"
        return str(self.call["name"])

    @property
    def subject(self) -> str:
        """Who did it, to start a sentence with."""
        library = next(
            (frame.get("library", "") for frame in self.event.get("native", []) if not symbols.is_libc(frame)), ""
        )
        return self.call_name or ("NumPy" if "/numpy" in library else "native code")

    @property
    def writer(self) -> str:
        """The earlier call that an event blames. A function pointer's name is known only while it runs."""
        name: str = self.event.get("writer", "something")
        return "native code" if name in ("ctypes", "cffi") else name

    def line_of(self, frame: Frame | None) -> str:
        """Such as " on line 7", or nothing."""
        if frame is None:
            return ""
        is_near = self.culprit is not None and frame.file == self.culprit.file
        return f" on line {frame.line}" if is_near else f" at {os.path.basename(frame.file)}:{frame.line}"

    def step(self, key: str, label: str) -> list[Step]:
        frame = frame_of(self.event.get(key))
        return [Step(key, frame, label)] if frame else []

    @property
    def is_note(self) -> bool:
        """A suspicion without proof. Its type ends in ":note", so that proof at the same line is not its repeat."""
        return bool(self.event["type"].endswith(":note"))

    def finding(self, kind: str, message: str, *, is_note: bool = False, **fields: Any) -> Finding:
        rank = self.event.get("rank", "")
        severity: Severity = "note" if is_note or self.is_note else KINDS[kind].severity
        finding = Finding(kind, severity, message, culprit=self.culprit, pid=self.event["pid"], **fields)
        finding.rank = int(rank) if rank.isascii() and rank.isdecimal() else None
        finding.tensor = finding.tensor and self._on_its_device(finding.tensor)
        finding.host = None if finding.rank is None else os.uname().nodename
        finding.native = finding.native or symbols.culprit(self.event.get("native", []))
        # A step that is the culprit itself would only show the same line twice.
        finding.story = [step for step in finding.story if step.frame != self.culprit]
        if "culprit" not in self.event:
            finding.callers = self.stack[1:]
            self._add_call(finding)
        return finding

    def _on_its_device(self, tensor: TensorInfo) -> TensorInfo:
        device = self.event.get("device", self.event.get("block", {}).get("device"))
        return tensor if device is None else replace(tensor, device=f"cuda:{device}")

    def _add_call(self, finding: Finding) -> None:
        if self.call and self.call.get("dispatched"):
            finding.operator = self.call_name
        elif self.call:
            finding.function = self.call_name
        if self.call and "code" in self.call and not finding.native:
            finding.native = symbols.describe(self.call["code"], with_line=False)
        if node := next((call for call in reversed(self.calls) if call["kind"] == "node"), None):
            finding.notes.append(f"this happened in backward, in {node['name']}")
            if forward := frame_of(node.get("forward")):
                finding.story.insert(0, Step("forward", forward, "the forward call was here"))
        if self.event.get("worker"):
            finding.notes.append("the access was made by a worker thread of this call")

    def claimed(self, claim: Claim, story: list[Step] | None = None) -> Finding:
        claim = claim.about(self.subject)
        tensor = self._on_its_device(claim.view.info) if claim.view else None
        access = Access(claim.access, claim.access_offset, claim.access_bytes) if claim.access else None
        finding = self.finding(
            claim.kind,
            claim.message,
            label=claim.label,
            help=claim.help,
            notes=claim.notes,
            tensor=tensor,
            access=access,
            story=story or [],
            picture=draw([("view", tensor)], access) if tensor and claim.draws else None,
            native=symbols.culprit(claim.native),
        )
        finding.severity = "note" if self.is_note else claim.severity
        return finding
