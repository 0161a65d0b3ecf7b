"""Defines "the same finding", once, so that a script cannot drift to another bug."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tensorsan import events
from tensorsan.diagnose.diagnosis import Diagnosis, diagnose
from tensorsan.diagnose.refusals import Refusals
from tensorsan.finding import Finding
from tensorsan.kinds import KINDS
from tensorsan.repro.tape import Site
from tensorsan.rules.faults import NULL_PAGE
from tensorsan.rules.reasons import Writer, writer_of

# Faults of these kinds can be brought about by any bad size or index, so shrinking has to take care.
ADDRESSING = [kind.name for kind in KINDS.values() if kind.follows_from_any_bad_size]


@dataclass(frozen=True)
class Fault:
    finding: Finding
    event: events.Event
    then_raises: bool = False  # The script went on to raise an exception, as when torch refuses the call.
    earlier: frozenset[str] = frozenset()  # The kinds of the findings that were passed over for this one.

    @property
    def kind(self) -> str:
        return self.finding.kind

    @property
    def callee(self) -> str:
        """The operator or native function at fault; for a clash of libraries, the symbol."""
        finding, event = self.finding, self.event
        if finding.libraries:
            return finding.symbol or ""
        if name := finding.operator or finding.function:
            return name
        if isinstance(event, events.MutatedSaved) and event.writer and not event.unseen:
            return "" if writer_of(event.writer) is Writer.NUMPY else event.writer
        return ""

    @property
    def address(self) -> int:
        """One in the storage that was hit, or 0."""
        match self.event:
            case events.Evidence(block=events.Allocation(data=data)):
                return data
            case (
                events.BadMetadata(view=view)
                | events.DanglingResult(view=view)
                | events.StaleBorrow(view=view)
                | events.MutatedSaved(view=view)
                | events.Uninitialized(view=view)
            ):
                return view.data
            case events.Fault(address=address) | events.OutsideView(address=address):
                return address
        return 0

    @property
    def is_in_backward(self) -> bool:
        calls = self.event.calls if isinstance(self.event, events.Located) else []
        calls = self.event.origin.cause.calls if isinstance(self.event, events.NonFinite) else calls
        return any(call.kind is events.CallKind.NODE for call in calls)

    @property
    def details(self) -> tuple[object, ...]:
        """What else has to stay while a script shrinks: the tensor's type, the side that is overrun, and the like."""
        tensor, access, event = self.finding.tensor, self.finding.access, self.event
        is_before = self.kind in ADDRESSING and bool(access and access.offset and access.offset < 0)
        if isinstance(event, events.NonFinite):
            return (tensor and tensor.dtype, event.origin.birth)
        if self.kind == "wild-access" and isinstance(event, events.Fault):
            return (event.bus, bool(event.truncated), event.address < NULL_PAGE)
        if self.kind == "wild-access":
            return (isinstance(event, events.CudaFault) and bool(event.truncated),)
        is_negative = bool(tensor and min(tensor.shape, default=0) < 0)
        return (tensor and tensor.dtype, is_before, is_negative, bool(tensor and not tensor.storage_bytes))

    def sites(self, role: str = "") -> set[Site]:
        """Those in the finding's story: all, or those with one role."""
        return {(told.frame.file, told.frame.line) for told in self.finding.story if role in ("", told.role)}

    def counts(self, other: Finding) -> bool:
        """Whether a script's finding is either this one again, or one that the script should not have."""
        # A script saves the tensor with a product, which needs every value, so there a note becomes a warning.
        if other.kind == self.kind and isinstance(self.event, events.MutatedSaved) and self.event.note:
            return True
        # A script ends by using the value beyond doubt.
        if other.kind == self.kind and isinstance(self.event, (events.NonFinite, events.Leak)):
            return True
        if other.kind == self.kind:
            return (other.severity == "note") == (self.finding.severity == "note")
        return other.severity == "error" or (other.severity == "warning" and other.kind not in self.earlier)


Wanted = Callable[[Finding], bool]


def first_fault(recorded: Iterable[events.Event], wanted: Wanted, refusals: Refusals | None = None) -> Fault | None:
    """Quick, because it leaves out the findings about libraries, which no one event holds.

    `refusals` has those of earlier events. An error of torch's own counts once the program has failed to catch it.
    """
    refusals = refusals or Refusals()
    for event in recorded:
        if isinstance(event, events.Refusal):
            refusals.hold(event.number, event)
            continue
        if isinstance(event, events.Uncaught):
            event = next(iter(refusals.release(event).values()), event)
        if event.count and (finding := diagnose(event)) and wanted(finding):
            return Fault(finding, event)
    return None


def first_of_any_kind(diagnosis: Diagnosis, wanted: Wanted, is_final: bool) -> Fault | None:
    """Of those that are wanted, the one that `tensorsan run` would show first."""
    earlier: set[str] = set()
    for offset, finding in diagnosis.by_offset(is_final).items():
        if wanted(finding):
            event = diagnosis.events[max(start for start in diagnosis.events if start <= offset)]
            return Fault(finding, event, earlier=frozenset(earlier))
        earlier.add(finding.kind)
    return None
