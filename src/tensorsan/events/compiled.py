"""Evidence from compiled graphs."""

from dataclasses import field

from tensorsan.events.accesses import StrayIndex
from tensorsan.events.base import Evidence
from tensorsan.events.enums import (
    Aspect,
    Role,
)
from tensorsan.events.parts import Site
from tensorsan.geometry import View


class GraphIndex(StrayIndex, type="graph-index", kind="index-out-of-range"):
    """An index on the host that one of Inductor's kernels is given."""


class WrongFake(Evidence, type="wrong-fake", kind="bad-metadata"):
    """A custom operator's result is not as its fake implementation has told the compiler."""

    aspect: Aspect
    result: int | None = None  # Which one, if there are several.
    real: str
    fake: str
    view: View | None = None  # The real one.
    defined: Site | None = None  # The fake implementation.


class Mismatch(Evidence, type="mismatch", kind="compiled-mismatch"):
    """A value of a compiled graph that is not eager mode's."""

    role: Role
    name: str  # The graph's name for the tensor.
    backend: str
    view: View | None = None
    aspect: Aspect = Aspect.VALUES
    index: list[int] = field(default_factory=list)  # Of the worst element.
    elements: int = 0  # How many differ.
    compiled: str  # That element, or the aspect.
    eager: str
    precise: str = ""  # The element in float64, if the graph could be run in that.
    rounding: str = ""  # How far rounding was seen to move it.
    operation: str = ""  # The first at which a compiled part of the graph differs, if that was found.
