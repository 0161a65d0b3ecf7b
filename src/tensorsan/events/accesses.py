"""Evidence of accesses to host memory that was not the caller's to touch."""

from dataclasses import field

from tensorsan.events.base import Event, Evidence
from tensorsan.events.enums import Memory
from tensorsan.events.marks import native
from tensorsan.events.parts import Allocation, Operand, Site, Suspect, Truncation
from tensorsan.geometry import Address, View


@native
class Fault(Evidence, type="fault", kind="wild-access"):
    """A hardware fault. `block` is the one whose pages or guard it is in."""

    address: Address
    write: bool = False
    read_or_write: bool = False  # The hardware does not say which.
    foreseen: bool = False  # It is a write that a faulting read leads up to.
    bus: bool = False  # It was a SIGBUS.
    no_address: bool = False  # The hardware gives none, as for one that is impossible or wrongly aligned.
    protected: bool = False  # The memory is mapped, but does not allow the access.
    by_sandbox: bool = False  # The sandbox has protected the memory, because other processes share it.
    whole_vectors: bool = False  # The code is known to read whole vectors past an end.
    suspects: list[Suspect] = field(default_factory=list)
    misfit: View | None = None  # A view that does not fit its storage, and whose address has just escaped.
    unguarded: View | None = None  # An operator's tensor whose memory tensorsan did not allocate.
    operands: list[Operand] = field(default_factory=list)
    truncated: Truncation | None = None


@native
class RedzoneDamage(Evidence, type="redzone", kind="out-of-bounds-write"):
    block: Allocation = field()
    address: Address
    bytes: int
    late: bool = False  # It was there before the running call began.


@native
class Overreach(Evidence, type="overreach", kind="out-of-bounds-read"):
    """A view that is longer than the block which it is laid over."""

    block: Allocation = field()
    view: View
    write: bool = False


@native
class BadMetadata(Evidence, type="metadata", kind="bad-metadata"):
    view: View
    result: bool = False  # A call has returned it.
    write: bool = False
    resized: Site | None = None


@native
class DanglingResult(Evidence, type="dangling-result", kind="use-after-free"):
    view: View


@native
class BadFree(Evidence, type="bad-free", kind="use-after-free"):
    """A second free of `block`, or without one, a free of an address at which no block starts."""


@native
class StaleBorrow(Evidence, type="borrowed", kind="use-after-free"):
    """A tensor over memory that it does not own, and that has gone."""

    view: View
    memory: Memory
    owner: str = ""  # The type of the Python object whose buffer it was.
    result: bool = False
    borrowed: Site | None = None
    freed: Site | None = None


@native
class OutsideView(Evidence, type="outside-view", kind="write-outside-view"):
    """Bytes that have changed in an operand's storage, but in no operand's view."""

    address: Address
    bytes: int
    operand: Operand
    attributed: bool = False  # Although it is a note, the call is known to have reached them through this operand.


class LayoutDependence(Evidence, type="layout", kind="strides-ignored"):
    """Replays have shown that a call's result depends on an operand's layout."""

    operand: Operand
    reads_gaps: bool = False  # The bytes between its elements matter. Otherwise, a contiguous copy differs.
    is_bare: bool = False  # The callee gets only its address.


class NearMiss(Evidence, type="near-miss", kind="out-of-bounds-read"):
    """An access that has faulted in a replay, where a storage had been moved up against a guard."""

    offset: int  # From the storage's start.
    size: int  # The storage's.
    operand: Operand | None = None  # None for a tensor that the call has made.


class Placed(Event, type="placed"):
    """From a sandbox, in case it goes on to fault: where it has moved each storage."""

    starts: list[Address]
