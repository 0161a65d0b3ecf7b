"""The enums of the event log."""

from enum import Enum

from tensorsan.events.marks import native


@native
class CallKind(Enum):
    OPERATOR = "operator"  # One of torch's own.
    FOREIGN = "foreign"  # Someone else's native code, through the dispatcher or around it.
    QUIET = "quiet"  # Native code that is only named in reports.
    NODE = "node"  # A step of backward.


@native
class Form(Enum):
    """The form in which a call gets an operand."""

    TENSOR = "tensor"
    ARRAY = "array"
    DLPACK = "dlpack"
    ADDRESS = "address"


@native
class Route(Enum):
    """How Python calls foreign code."""

    EXTENSION = "extension"
    OPERATOR = "operator"
    CTYPES = "ctypes"
    CFFI = "cffi"
    NUMBA = "numba"
    INTERPRETER = "interpreter"  # Triton's.
    GENERATED = "generated"  # A CPU kernel of Inductor's. It is a quiet call, and gets only some of the checks.

    @property
    def passes_only_addresses(self) -> bool:
        """The callee gets neither the sizes nor the strides of a tensor or an array."""
        return self in (Route.CTYPES, Route.CFFI)

    @property
    def runs_python(self) -> bool:
        """The callee's body is Python that works on bare addresses. It counts as one native call all the same."""
        return self is Route.INTERPRETER

    @property
    def is_direct(self) -> bool:
        """No Python code lies between the call and the callee."""
        return self in (Route.EXTENSION, Route.CTYPES, Route.CFFI)

    @property
    def can_make_tensors(self) -> bool:
        return self in (Route.EXTENSION, Route.OPERATOR)


@native
class Escape(Enum):
    """How an address got out of torch's or NumPy's keeping."""

    NONE = "none"
    ADDRESS = "address"  # Python got it as a number.
    NUMPY = "numpy"  # A tensor became an array.
    DLPACK = "dlpack"
    BUFFER = "buffer"  # A tensor was laid over it.
    CALL = "call"  # Foreign code was given it, or made it.


@native
class Memory(Enum):
    """What a tensor has borrowed."""

    HEAP = "heap"
    STACK = "stack"
    BUFFER = "buffer"  # A Python object's.


@native
class Use(Enum):
    """What an operator does with an operand's elements."""

    METADATA = "metadata"  # It does not touch them.
    UNKNOWN = "unknown"
    READ = "read"
    SELECT = "select"  # It computes with some.
    MOVE = "move"  # It only copies them.
    OVERWRITE = "overwrite"  # It writes all and reads none.
    PATCH = "patch"  # It writes some.
    ACCUMULATE = "accumulate"  # It computes with some, and writes them.
    UPDATE = "update"  # It computes with all, and writes them.


@native
class Harm(Enum):
    """Where uninitialized or non-finite values, or what was computed from them, have ended up."""

    READ_OUT = "read-out"  # As one number.
    EXPORTED = "exported"  # As a list or an array, of which the program may use only a part.
    FORMATTED = "formatted"  # Turned into text.
    PRINTED = "printed"
    SAVED = "saved"
    BACKWARD = "backward"
    PARAMETER = "parameter"
    INDEX = "index"
    SIZE = "size"  # They decide the size of a result.
    RAISED = "raised"  # An operator has refused them.
    RETURNED = "returned"  # By the replay of a compiled graph, after which they cannot be followed.
    DIVISOR = "divisor"  # An infinity has turned a quotient into zero.
    STATISTICS = "statistics"  # The running statistics of a normalization.
    CAST = "cast"  # To an integer, which has no value for them.
    FOUND = "found"  # The program has tested for them, and has done nothing further.


@native
class Birth(Enum):
    """How a NaN or an infinity came about."""

    LITERAL = "literal"  # The program has spelled it out.
    DATA = "data"  # It was in memory that no operator has written.
    PEER = "peer"  # A collective has brought it.
    EXACT = "exact"  # An infinity that is the right answer, as for log(0).
    OVERFLOW = "overflow"
    INVALID = "invalid"  # A NaN, as for 0 / 0.
    SPREAD = "spread"  # A sum or a product has mixed one that was given into other values.


@native
class Sharing(Enum):
    """What shows that a tensor was kept for its values."""

    RESTORED = "restored"  # Detached parameters are copied back into themselves.
    SAVED = "saved"
    LOADED = "loaded"  # Into another module.
    JOINED = "joined"  # A list of the same bytes is stacked.
    HOOKED = "hooked"
    ITEM = "item"  # `__getitem__` edits the data set.
    OPTIMIZERS = "optimizers"
    SWAPPED = "swapped"
    PROTECTED = "protected"


@native
class Occasion(Enum):
    """When libraries were seen to be loaded."""

    START = "start"
    FORK = "fork"
    BEFORE_LOAD = "before"
    LOAD = "load"
    CALL = "call"
    EXIT = "exit"


@native
class Inference(Enum):
    """What shows that a kernel has read a redzone."""

    REPLAY = "replay"  # Other bytes there gave another result.
    PATTERN = "pattern"  # An output holds the redzone's pattern.


@native
class Doubt(Enum):
    """What a kernel would need to be told about a view, and is not."""

    OFFSET = "offset"
    GAPS = "gaps"
    ORDER = "order"


class Aspect(Enum):
    """In what two tensors differ."""

    COUNT = "count"  # There are more or fewer of them.
    SIZES = "sizes"
    STRIDES = "strides"
    DTYPE = "dtype"
    DEVICE = "device"
    ALIASING = "aliasing"
    VALUES = "values"


class Role(Enum):
    """What a tensor is to a graph."""

    RESULT = "result"
    WRITE = "write"  # An input, after the call.
    GRADIENT = "gradient"


class Family(Enum):
    INT = "int"
    FLOAT = "float"


class Limit(Enum):
    """What an operator's indices have to stay within."""

    SIGN = "sign"  # Only that they are not negative.
    SPARSE_DIMENSION = "sparse-dimension"
    STORED_VALUES = "stored-values"
    ROWS = "rows"
    COLUMNS = "columns"
    BLOCK_ROWS = "block-rows"
    BLOCK_COLUMNS = "block-columns"
    CONVERTED_ROWS = "converted-rows"  # From COO to CSR.
    CONVERTED_VALUES = "converted-values"  # From CSR to COO.
    CLASSES = "classes"
    PLANE = "plane"
    TABLE = "table"
    SEGMENTS = "segments"
    TIME_STEPS = "time-steps"
