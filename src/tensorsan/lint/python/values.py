"""What lint knows about the value of an expression."""

from __future__ import annotations

import ast
import enum
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

MOST_PARTS = 8
MOST_WEIGHT = 32  # Of an element that keeps its own elements.
MOST_FOLLOWED = 64  # Tensors, and addresses, in one value. Past it the older half is taken to be safe.

_serials = itertools.count()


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
    kept: bool = False  # Passed to something that may hold on to it.
    returned: bool = False
    dropped: tuple[ast.AST, str] | None = None  # Where a name last let go of it, and how.
    serial: int = field(default_factory=_serials.__next__)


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
    forgotten: bool = False  # It was one too many in some value.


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

    @cached_property
    def weight(self) -> int:
        return 1 + sum(part.weight for part in self.parts)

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
    return replace(like, owners=own, holds=_newest(own | like.holds))


def container(kind: Kind, parts: Iterable[Value]) -> Value:
    # Without a limit on elements of elements, `x = (x, x)` in a row would take exponential time.
    parts = tuple(part if part.weight <= MOST_WEIGHT else replace(part, parts=()) for part in parts)
    return Value(
        kind,
        holds=_newest(frozenset().union(*(part.reachable() for part in parts))),
        addresses=_likeliest(frozenset().union(*(part.addresses for part in parts))),
        parts=parts if len(parts) <= MOST_PARTS else (join(*parts),),
    )


def _newest(allocations: frozenset[Allocation]) -> frozenset[Allocation]:
    """The rest count as kept for ever. One of them stays, to show that there are others."""
    if len(allocations) <= MOST_FOLLOWED:
        return allocations
    ordered = sorted(allocations, key=lambda allocation: allocation.serial)
    for allocation in ordered[: -MOST_FOLLOWED // 2]:
        allocation.kept = True
    return frozenset(ordered[-MOST_FOLLOWED // 2 - 1 :])


def _likeliest(addresses: frozenset[Address]) -> frozenset[Address]:
    if len(addresses) <= MOST_FOLLOWED:
        return addresses
    ordered = sorted(addresses, key=lambda a: (a.temporary, a.allocation.serial, a.node.lineno, a.node.col_offset))
    for address in ordered[: -MOST_FOLLOWED // 2]:
        address.forgotten = True
    return frozenset(ordered[-MOST_FOLLOWED // 2 :])


def grown(value: Value, added: Value) -> Value:
    """The container `value` with one more element."""
    whole = container(value.kind, (*value.parts, added))
    holds, addresses = _newest(value.holds | whole.holds), _likeliest(value.addresses | whole.addresses)
    return replace(value, holds=holds, addresses=addresses, parts=whole.parts)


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
        _newest(a.owners | b.owners),
        _newest(a.holds | b.holds),
        _likeliest(a.addresses | b.addresses),
        tuple(map(_join, a.parts, b.parts)) if len(a.parts) == len(b.parts) else max(a.parts, b.parts, key=len),
    )
