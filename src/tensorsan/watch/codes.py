"""The numbers that pass between the core and Python, and never reach the log.

In C, each has the first word of its class in front, as in OPERATOR_FOREIGN.
"""

from enum import IntEnum, IntFlag, auto

from tensorsan.events import native


@native
class OperatorFlag(IntFlag):
    FOREIGN = auto()  # Not torch's own.
    COMPOSITE = auto()  # Made of other operators, which are checked in its place.
    EMPTY = auto()  # Returns memory that nothing wrote.
    MAY_COPY = auto()  # May return a copy of its first argument.
    RULE = auto()  # Python checks each call.
    LAYOUT_RULE = auto()  # Python checks each call whose layouts are new.
    RESHAPES = auto()  # Changes a tensor's layout in place.
    CHANGES_SAVED = auto()  # Saves statistics that its next call changes, by design.
    ASYNCHRONOUS = auto()  # Other threads go on using its arguments after it has returned.
    ADDS = auto()  # Adds to some elements of `self`, whatever its other arguments say.
    GROWS = auto()  # May move `self` to a larger storage, of which it writes only the old part.
    SEEMS_A_VIEW = auto()  # That copy is easily taken for a view.
    CONVERTS = auto()  # Copies into another dtype.
    JOINS = auto()  # Makes one tensor of a list.
    DETACHES = auto()
    # Which elements of the result depend on which of the arguments.
    POINTWISE = auto()  # Each on those at its own place.
    POWER = auto()  # So too, unless its exponent, a number, is 0.
    REDUCES = auto()  # Each on all along `dim`.
    MIXES = auto()  # Each on some of each argument.
    GATHERS = auto()  # Each leading index on the position at that place.
    CHOOSES = auto()  # Pointwise, but only on the argument that a mask picks.
    ZERO_WINS = auto()  # Not on the others, where one element is 0,
    TRUE_WINS = auto()  # or true,
    RANKS = auto()  # or has the greatest value that any can have.
    BITWISE = auto()  # Can clear the uninitialized bits of an integer and keep the others.
    DECIDES = auto()  # A NaN decides its result without showing in it.
    SIZES = auto()  # The size of its result depends on its mask, or else on its first argument.
    READS_OUT = auto()  # Returns a plain number.
    REJECTS_NAN = auto()  # Raises an error for a NaN.
    REARRANGES = auto()  # Each element of its result is a copy of some element of an argument.
    PUTS = auto()  # Each on the mask at its own place, which says whether it is replaced.
    REFUSES = auto()  # Raises an error for an index out of range, which Python can explain.


@native
class Returns(IntEnum):
    """What an operator's C++ function returns. From `SCALAR` on, that is an object in memory."""

    UNKNOWN = 0
    NOTHING = auto()
    NUMBER = auto()
    REFERENCE = auto()  # To a tensor among its arguments.
    SCALAR = auto()
    TENSOR = auto()
    TWO_TENSORS = auto()
    THREE_TENSORS = auto()


@native
class NumericFlag(IntFlag):
    """What an operator has to do with NaNs and infinities."""

    BRINGS = auto()  # Makes a tensor of memory from outside torch.
    ELEMENTWISE = auto()
    OVERFLOWS = auto()  # An infinity that it makes stands for a finite number,
    HAS_POLE = auto()  # unless an argument is 0.
    GROWS_FAST = auto()  # It overflows for moderate arguments, and a quotient by it is then 0 within rounding.
    NORMALIZES = auto()  # A softmax, in which -inf is a mask.
    INVERTS = auto()  # Its first tensor is a divisor.
    DIVIDES = auto()  # Its last tensor is.
    TESTS = auto()  # The program asks whether there are such values.
    COMPARES = auto()  # The same, if it is given one tensor twice, or an infinity.
    UNSCALES = auto()  # GradScaler's test.
    SKIPS_NAN = auto()
    PICKS = auto()  # Returns positions, and a NaN always wins.
    READS = auto()  # Returns the element as a number.


@native
class ObserverMode(IntEnum):
    OFF = 0
    PROBING = 1  # It hands the calling thread's raw records to Python, which measures their layout.
    ON = 2


@native
class FileRole(IntEnum):
    """What Python code does whose reads are no ordinary use of the values."""

    FORMATS = 0
    VALIDATES = 1
    SAVES = 2


@native
class StepVerdict(IntEnum):
    """Whether a change to a saved tensor affects a step of backward."""

    UNKNOWN = 0
    UNAFFECTED = 1
    AFFECTED = 2
    SKIPPED = 3  # Earlier steps like it were not affected.
    # These two tell a sandbox on which values to go on with the step.
    WITH_SAVED = 4
    WITH_CHANGED = 5


@native
class CloneVerdict(IntEnum):
    """Whether an operator gives the same result on clones of its operands."""

    UNKNOWN = 0
    PENDING = 1
    SAME = 2
    DIFFERENT = 3


@native
class SandboxObstacle(IntEnum):
    """What keeps a sandbox from giving an outcome, as the status with which it ends."""

    KILLED = -9
    UNAVAILABLE = 77  # The system does not allow confinement.
    STUCK = 78  # It waits for something that a sandbox lacks.
    REFUSED = 79  # It has reached outside.
    SLOW = 80  # It has used too much processor time.
    INTERRUPTED = 81  # The program was told to stop meanwhile.
    # Only Python meets these two, so they lie beyond every status.
    NO_FORK = 256
    FAILED = 257
