"""What lint knows about the value of an expression."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

MOST_PARTS = 8
MOST_NESTING = 3


class Kind(enum.Enum):
    UNKNOWN = enum.auto()
    TENSOR = enum.auto()
    ARRAY = enum.auto()  # NumPy's.
    LIST = enum.auto()  # Also a range or a generator.
    TUPLE = enum.auto()
    NUMBER = enum.auto()
    OTHER = enum.auto()  # Known to be none of these: a module, a string, a dict.


class Cause(enum.Enum):
    """Why an expression has memory of its own."""

    FACTORY = enum.auto()
    COMPUTED = enum.auto()
    SELECTED = enum.auto()  # Advanced indexing and its like.
    CONVERTED = enum.auto()  # A copy unless the tensor already was as asked.
    RESHAPED = enum.auto()  # A copy only if the strides demand one, and nothing says that they do.
    CONTAINER = enum.auto()  # Not a tensor: a list or struct made here.


@dataclass(eq=False)
class Allocation:
    """Memory made by one evaluation of `node`."""

    node: ast.expr
    cause: Cause
    kept: bool = False  # Handed to something that may hold on to it.
    returned: bool = False
    dropped: tuple[ast.AST, str] | None = None  # Where a name last let go of it, and how.


@dataclass(eq=False)
class Address:
    """An integer that points into `allocation`, taken at `node`."""

    node: ast.expr
    statement: ast.stmt
    allocation: Allocation
    temporary: bool
    named: bool = False
    inspected: bool = False
    passed: bool = False  # Given to a call while it was valid.


@dataclass(frozen=True)
class Value:
    kind: Kind = Kind.UNKNOWN
    scalar: bool = False  # A tensor that may have no dimensions, and then indexes as an integer does.
    # What is known of a tensor's state: conversions that it has been through, "dense" and "strided".
    facts: frozenset[str] = frozenset()
    owners: frozenset[Allocation] = frozenset()  # The memory that it lies in, on some path.
    holds: frozenset[Allocation] = frozenset()  # All the memory that it may keep alive.
    addresses: frozenset[Address] = frozenset()
    parts: tuple[Value, ...] = ()  # A container's elements, or samples of them.

    @property
    def strided(self) -> bool:
        return self.kind in (Kind.TENSOR, Kind.ARRAY)

    def reachable(self) -> frozenset[Allocation]:
        """Also what a generator will make."""
        return self.holds.union(*(part.holds for part in self.parts))


UNKNOWN = Value()
TENSOR = Value(Kind.TENSOR)
NUMBER = Value(Kind.NUMBER)
OTHER = Value(Kind.OTHER)


def fresh(node: ast.expr, cause: Cause, like: Value = TENSOR) -> Value:
    """A value with memory of its own, that also keeps alive whatever `like` does."""
    own = frozenset([Allocation(node, cause)])
    return replace(like, owners=own, holds=own | like.holds)


def container(kind: Kind, parts: Iterable[Value]) -> Value:
    parts = tuple(_shallow(part, MOST_NESTING) for part in parts)
    return Value(
        kind,
        holds=frozenset().union(*(part.reachable() for part in parts)),
        addresses=frozenset().union(*(part.addresses for part in parts)),
        parts=parts if len(parts) <= MOST_PARTS else (join(*parts),),
    )


def _shallow(value: Value, depth: int) -> Value:
    """Forgets the elements of elements past a depth, or `x = (x, x)` in a row would take exponential time."""
    if not value.parts:
        return value
    return replace(value, parts=tuple(_shallow(part, depth - 1) for part in value.parts) if depth else ())


def grown(value: Value, added: Value) -> Value:
    """The container `value` with one more element."""
    whole = container(value.kind, (*value.parts, added))
    return replace(
        value, holds=value.holds | whole.holds, addresses=value.addresses | whole.addresses, parts=whole.parts
    )


def described(value: Value) -> Value:
    """The value's type alone, for use in another scope."""
    return Value(value.kind, value.scalar, value.facts, parts=tuple(map(described, value.parts)))


def join(*values: Value) -> Value:
    """A value that may be any of them."""
    return reduce(_join, values) if values else UNKNOWN


def _join(a: Value, b: Value) -> Value:
    if a is b:
        return a
    return Value(
        a.kind if a.kind is b.kind else Kind.UNKNOWN,
        a.scalar or b.scalar,
        a.facts & b.facts,
        a.owners | b.owners,
        a.holds | b.holds,
        a.addresses | b.addresses,
        tuple(map(_join, a.parts, b.parts)) if len(a.parts) == len(b.parts) else max(a.parts, b.parts, key=len),
    )
