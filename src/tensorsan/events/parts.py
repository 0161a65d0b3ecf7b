"""The records inside events."""

from dataclasses import dataclass, field
from typing import Optional

from tensorsan.events.enums import (
    Birth,
    CallKind,
    Escape,
    Family,
    Form,
    Use,
)
from tensorsan.events.marks import native
from tensorsan.geometry import Address, View, dense_strides
from tensorsan.records import Record


@native
class Site(Record):
    file: str
    function: str
    position: list[int]  # Line, column, last line and end column. Columns count bytes, and are -1 if unknown.
    is_traced: bool = False  # What ran was a line of generated code that was made from this site.
    # For Inductor's code:
    generated_file: str = ""
    generated_line: int = 0
    fused: Optional["Site"] = None  # The next of the other sites that it was made from.


@native
class NativePlace(Record):
    """An address in machine code. It has no fields if it is in no library."""

    library: str | None = None
    offset: Address = 0
    symbol: str | None = None


@native
class CallRecord(Record):
    kind: CallKind
    name: str = ""  # For a function pointer, that of its route.
    dispatched: bool = False  # It came through torch's dispatcher.
    running: bool = False  # The innermost Python frame has made it.
    code: NativePlace | None = None  # A function pointer's target.
    forward: Site | None = None  # The forward call of a step of backward.


@native
class Allocation(Record):
    """One block's life. Each site comes with the name of the call that was running there."""

    id: int = 0  # Unlike its address, it is never used again.
    data: Address
    size: int
    device: int | None = None
    live: bool = False
    numpy: bool = False  # NumPy has allocated it.
    dtype: str | None = None  # This and the next two are those of the tensor that fills it, where one was seen.
    itemsize: int = 1
    shape: list[int] = field(default_factory=list)
    made: Site | None = None
    made_by: str = ""
    escaped: Site | None = None
    escaped_by: str = ""
    escape: Escape = Escape.NONE
    freed: Site | None = None
    freed_by: str = ""
    moved: bool = False  # It was freed because its storage went on to other memory.

    @property
    def view(self) -> View:
        dtype, shape = (self.dtype, tuple(self.shape)) if self.dtype else ("uint8", (self.size,))
        return View(self.data, self.data, self.size, dtype, self.itemsize, shape, dense_strides(shape, self.itemsize))


@native
class Operand(Record):
    position: int  # Among the call's arguments. The object of a method has -1.
    view: View
    name: str | None = None  # In an operator's schema.
    device: int | None = None
    use: Use = Use.UNKNOWN
    form: Form = Form.TENSOR
    has_extent: bool = False  # The call was told the view's extent. A bare address has none.
    is_whole_block: bool = False  # It is an address, and which part of its block was meant is unknown.
    is_bound: bool = False  # An earlier call has left it with a native object, and `position` is of that call.


@native
class Suspect(Record):
    """A block that a faulting access may have been meant for."""

    block: Allocation
    may_write: bool = False
    in_register: bool = False  # A register pointed into it at the fault.


@native
class Truncation(Record):
    """A view whose address, cut to 32 bits, is the one that faulted."""

    view: View
    escaped: Site | None = None


@native
class Cause(Record):
    """An earlier call, as an event of its own would have located it."""

    stack: list[Site] = field(default_factory=list)
    calls: list[CallRecord] = field(default_factory=list)
    package_frames: list[Site] = field(default_factory=list)
    step: int | None = None
    number: int = 0


@native
class Witness(Record):
    """An input of the operator that has made a NaN or an infinity. Numbers are the bits of a float64."""

    name: str | None = None
    dtype: str | None = None
    value: int | None = None  # At the place of the first bad element, if the operator works element by element.
    low: int | None = None  # Otherwise its least and greatest value, where those were looked for.
    high: int | None = None


@native
class Origin(Record):
    """The call in which NaNs or infinities began."""

    birth: Birth
    cause: Cause
    operator: str = ""  # The innermost, where `cause` has the one that the program called.
    module: str = ""
    view: View
    device: int | None = None
    position: int = 0  # Of the first bad element, in row-major order.
    elements: int = 0
    value: int = 0  # That element, as in `Witness`.
    inputs: list[Witness] = field(default_factory=list)


# The native function that starts each of Triton's kernels. Reports name the kernel in its place.
TRITON_LAUNCHER = "cuda_utils.launch"


@native
class Launch(Record):
    """A kernel, copy or graph on a GPU. Only a kernel has a grid, a block and shared memory."""

    name: str
    device: int
    stream: Address
    caller: NativePlace
    grid: list[int] = field(default_factory=list)
    block: list[int] = field(default_factory=list)
    shared_bytes: int = 0


@native
class StreamUse(Record):
    """Work on a block in one stream, by a foreign kernel or else by an operator."""

    stream: Address
    write: bool = False
    site: Site | None = None
    by: str | None = None
    kernel: str | None = None


@native
class Holder(Record):
    """The live blocks that one line has made."""

    site: Site
    bytes: int
    blocks: int


@native
class LoadedLibrary(Record):
    path: str
    global_: bool = False  # Later libraries bind to its symbols.


@dataclass(frozen=True)
class ElementType:
    """What native code declares that a pointer points to."""

    name: str
    family: Family
    size: int
