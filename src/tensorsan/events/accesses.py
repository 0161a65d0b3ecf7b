"""Evidence of accesses to host memory that was not the caller's to touch."""

from dataclasses import field
from enum import Enum

from tensorsan.events.base import Event, Evidence
from tensorsan.events.enums import Memory
from tensorsan.events.marks import native
from tensorsan.events.parts import Allocation, NativePlace, Operand, Site, Suspect, Truncation
from tensorsan.geometry import Address, View
from tensorsan.records import Record


@native
class Unmapper(Enum):
    """What has taken a mapping away."""

    CLOSED = "closed"  # `close()` of an `mmap.mmap`,
    WITH = "with"  # the end of its `with` block,
    RESIZED = "resized"
    DROPPED = "dropped"  # or the loss of its last reference.
    SEGMENT_CLOSED = "segment-closed"  # The same for a `SharedMemory`.
    SEGMENT_DROPPED = "segment-dropped"
    NATIVE = "native"  # `munmap` in torch or in an extension.


@native
class Unmapping(Record):
    by: Unmapper
    site: Site | None = None
    borrowed: Site | None = None  # Where a tensor was laid over it.


@native
class GlibcCheck(Enum):
    """What glibc has found overwritten."""

    HEAP = "heap"  # The size field of one of malloc's blocks.
    STACK = "stack"  # A function's canary.
    BUFFER = "buffer"  # Nothing yet: _FORTIFY_SOURCE has refused a copy that is too long.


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
    unmapped: Unmapping | None = None  # Of the mapping that had the address.


@native
class RedzoneDamage(Evidence, type="redzone", kind="out-of-bounds-write"):
    block: Allocation = field()
    address: Address
    bytes: int
    late: bool = False  # It was there before the running call began.


@native
class HeapOverrun(Evidence, type="heap-overrun", kind="out-of-bounds-write"):
    """Changed bytes beside a block that foreign code has taken from malloc or new."""

    size: int
    offset: int  # From the block's start.
    bytes: int
    goes_on: bool = False  # They reach the end of what is watched.
    maker: NativePlace | None = None  # The return address of the allocation.
    made: Site | None = None  # The call that did that, if it is an earlier one.
    late: bool = False  # The running call is not known to have done it.


@native
class GlibcAbort(Evidence, type="glibc-abort", kind="out-of-bounds-write"):
    check: GlibcCheck
    text: str
    earlier: Site | None = None  # The latest foreign call at another line.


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
    unmapped: Unmapping | None = None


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
    taken: View | None = None  # The call was given all strides but the last, and has read just as far as this view.
    is_bare: bool = False  # The callee gets only its address.


@native
class RowMajorDescriptor(Evidence, type="row-major-descriptor", kind="strides-ignored"):
    """An object that stands for row-major data has been made of the address and the shape of a view that is not."""

    view: View


class NearMiss(Evidence, type="near-miss", kind="out-of-bounds-read"):
    """An access that has faulted in a replay, where a storage had been moved up against a guard."""

    offset: int  # From the storage's start.
    size: int  # The storage's.
    operand: Operand | None = None  # None for a tensor that the call has made.


class Placed(Event, type="placed"):
    """From a sandbox, in case it goes on to fault: where it has moved each storage."""

    starts: list[Address]


class StrayIndex(Evidence):
    """An element of an operator's indices is out of range."""

    operator: str
    indices: View
    indexed: View
    dim: int  # Negative if the indices count through the whole tensor.
    low: int
    high: int  # The last index that is allowed.
    position: int  # Of the bad index, in row-major order.
    value: int
    name: str | None = None  # Of the indices, in the operator's schema.
    ignored: int | None = None  # A loss's `ignore_index`.
    made: Site | None = None
    indexed_made: Site | None = None
    # Only on the host:
    others: int = 0  # How many more are out of range.
    counts_from_one: bool = False  # They run from 1 to one past the last.
