"""A scope's variables. Branching and meeting cost as much as the paths changed, however many variables there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, ItemsView

from tensorsan.lint.python.values import UNKNOWN, Allocation, Value, join


class Variables:
    """By name, or by a dotted name such as "self.ptr"."""

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}
        self._holders: dict[Allocation, set[str]] = defaultdict(set)
        self._fields: dict[str, set[str]] = defaultdict(set)  # The dotted names below each name.
        self.changes: list[tuple[str, Value | None]] = []  # Each with the value that it replaced.

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str) -> Value | None:
        return self._values.get(name)

    def items(self) -> ItemsView[str, Value]:
        return self._values.items()

    def __setitem__(self, name: str, value: Value | None) -> None:
        """None removes it."""
        old = self._values.get(name)
        if old is value:
            return
        self.changes.append((name, old))
        if value is None:
            del self._values[name]
        else:
            self._values[name] = value
        held, holds = (old or UNKNOWN).holds, (value or UNKNOWN).holds
        for allocation in held - holds:
            self._holders[allocation].remove(name)
        for allocation in holds - held:
            self._holders[allocation].add(name)
        if value and "." in name:
            self._fields[name.partition(".")[0]].add(name)

    def remove_fields(self, name: str) -> None:
        for field in self._fields.pop(name, ()):
            self[field] = None

    def holders(self, allocation: Allocation) -> Collection[str]:
        return self._holders.get(allocation, ())


class Meeting:
    """A place in the code that any number of paths lead to."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._seen: int | None = None  # How many changes there were when the latest path arrived.
        self._joined: dict[str, Value | None] = {}

    def arrive(self) -> Meeting:
        for name, old in self._changed().items():
            self._joined[name] = _either(self._joined.get(name, old), self._variables.get(name))
        self._seen = len(self._variables.changes)
        return self

    def go_on(self) -> bool:
        """Gives the variables the values that they have here, if any path has arrived."""
        for name, value in (self._changed() | self._joined).items():
            self._variables[name] = value
        return self._seen is not None

    def _changed(self) -> dict[str, Value | None]:
        return {} if self._seen is None else dict(reversed(self._variables.changes[self._seen :]))


def _either(a: Value | None, b: Value | None) -> Value | None:
    if a and b:
        return join(a, b)
    # What one path assigns stays. What it has only learnt of a global or an attribute need not hold on the other.
    only = a or b
    return only if only and (only.holds or only.addresses or only.parts) else only and UNKNOWN
