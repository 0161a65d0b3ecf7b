"""Events about a process and its run, which are no evidence."""

from dataclasses import dataclass, field
from enum import Enum

from tensorsan.events.base import Event, Located
from tensorsan.events.enums import (
    Occasion,
)
from tensorsan.events.marks import native
from tensorsan.events.parts import (
    LoadedLibrary,
)


@dataclass
class AcceptedFinding:
    """As `suppressions.Suppression`."""

    globs: dict[str, str]
    source: str
    number: int


@dataclass
class KnownFinding:
    """One of a baseline. See suppressions/baseline.py."""

    key: list[str]
    severity: str
    file: str
    line: int
    callee: str
    has_repeats: bool
    neighbours: str
    other_end: str


@native
class Tally(Enum):
    """What `-v` counts."""

    PROCESS = "process"
    ALLOCATION = "allocation"
    OPERATOR = "operator"
    NATIVE_CALL = "native call"
    COMPILED_KERNEL = "compiled kernel"
    LAUNCH = "launch"
    STEP = "optimizer step"


@native
class Load(Located, type="load"):
    path: str
    flags: int  # dlopen's.


@native
class LoadEnded(Located, type="load-ended"):
    path: str
    error: str | None = None


@native
class Libraries(Located, type="libraries"):
    """The libraries that are new or have become global since the last such event."""

    when: Occasion
    libraries: list[LoadedLibrary]


@native
class Skip(Event, type="unchecked"):
    """A reason for which checks were skipped."""

    what: str
    why: str
    times: str = ""  # Digits among blanks, which change in place.


class Started(Event, type="started"):
    """A process is watched from here on."""


class Enabled(Event, type="enabled"):
    """The program has asked for exceptions, with `enable()` or pytest's plugin."""

    is_over: bool = False  # Errors stop this process again.


class Debugged(Event, type="debugged"):
    """For `--pdb`, a process has printed a finding itself."""

    finding: str  # Its identity and severity.


class LibraryPath(Event, type="library-path"):
    path: str  # LD_LIBRARY_PATH, in hexadecimal.


class Ending(Event, type="ending"):
    uncaught: str = ""  # The text of the exception that has ended the program, in hexadecimal.
    gpus: list[int] = field(default_factory=list)  # Their compute capabilities.


class Cell(Event, type="cell"):
    """The source of a notebook's cell, which is in no file."""

    file: str
    name: str
    lines: list[str]


class Accepted(Event, type="suppressions"):
    """From the parent, for the processes that it is about to start."""

    entries: list[AcceptedFinding]
    known: list[KnownFinding] = field(default_factory=list)


class Scope(Accepted, type="scope"):
    """From `enable()` or `disable()`. It holds for its process's later events, until its next one."""

    is_off: bool = False
    reaches_children: bool = False  # Its suppressions hold for each process that has no scope of its own.
    name: str = ""
    like: str = ""  # It stands for the scope of that name, in which its process was started.


class Tallies(Event, type="tallies"):
    """Just before this line, a process and its forks keep a counter for each `Tally`."""
