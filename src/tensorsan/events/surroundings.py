"""What Python adds to evidence, and the errors of torch's own that are findings if nothing catches them."""

from dataclasses import field

from tensorsan.events.accesses import StrayIndex
from tensorsan.events.base import Event, Evidence
from tensorsan.events.marks import native
from tensorsan.events.parts import Allocation, Cause, Operand, Site
from tensorsan.geometry import Address, View
from tensorsan.records import Record


class Named(Record):
    """A tensor or an array under one of the program's names for it."""

    name: str
    view: View
    is_registered: bool = False  # The name is a parameter's or a buffer's path in its model.


class Clue(Record):
    """An element of an argument that leads to a bad address."""

    holder: Operand
    index: list[int]
    value: str
    target: View  # What it was an index into.
    step: int = 0  # The bytes that one unit of it stands for. 0 for a number that no integer can hold.
    ends: list[int] = field(default_factory=list)  # The holder's least and greatest value, if it has no gaps.
    may_be_sizes: bool = False  # It has only a few values, or they never fall, as offsets do.


class KernelAccess(Record):
    """A load, store or atomic of a kernel under Triton's interpreter."""

    site: Site
    operation: str
    program: list[int]
    has_mask: bool
    lane: list[int]  # The first that strays.
    lanes: int  # How many do.
    is_scattered: bool = False  # Its addresses are not evenly spaced, as those that come from `arange` are.


class Touch(Record):
    """The only load, or the only store, by which the latest interpreted kernel that got a storage has reached it."""

    storage: Address
    kernel: str
    is_write: bool
    site: Site


class Surroundings(Event, type="surroundings"):
    """What the program looked like just after the event, or the cause, that has this number."""

    number: int
    names: list[Named] = field(default_factory=list)  # The nearest come first.
    module: str = ""
    clue: Clue | None = None
    kernel: KernelAccess | None = None
    touches: list[Touch] = field(default_factory=list)
    unwritten: list[str] = field(default_factory=list)  # The parameters and buffers that nothing has written.


@native
class StrayRead(Evidence, type="stray-read", kind="out-of-bounds-read"):
    """A read of a redzone that Triton's interpreter is about to make."""

    block: Allocation = field()
    address: Address


class Refusal(Evidence):
    """torch is raising an error of its own. That is a finding only if an `Uncaught` follows for its line."""

    is_unexplained: bool = False  # Its line has had too many. It stands for the later ones.


class RefusedIndex(StrayIndex, Refusal, type="refused-index", kind="index-out-of-range"):
    """An index on the host that torch has checked itself."""


@native
class RefusedSave(Refusal, type="refused-save", kind="undeclared-mutation"):
    """A tensor that autograd saved was changed in place at `culprit`."""

    view: View
    writer: str
    cause: Cause  # Of that change, it has only the frames of packages.
    saved: Site | None = None


class Uncaught(Event, type="uncaught"):
    """An exception has ended the program, a test, a cell or a thread."""

    places: list[str]  # Each is a file and a line of its traceback, or of one that it quotes from another process.
    text: str
    ends_only_thread: bool = False
