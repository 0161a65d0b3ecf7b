"""A candidate script as data, which the passes change and `render` spells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tensorsan.events import Route
from tensorsan.repro.buffers import Buffer
from tensorsan.repro.code import leaves

OUTPUT = "result"  # The hint of a variable that a compiled function returns, even if it also uses it.


@dataclass(eq=False)
class Variable:
    hint: str


@dataclass(frozen=True)
class Delete:
    variables: tuple[Variable, ...]


@dataclass(frozen=True)
class Statement:
    value: Any  # An expression, a Buffer or a Delete; or a Module or Shared, to load it just here.
    targets: tuple[Variable | None, ...] = ()
    unpacks: bool = False
    route: Route | None = None  # This and the next are those of the step that it comes from, if any.
    name: str = ""
    inline: bool = False  # Its one result is a temporary in the statement that uses it.


Program = tuple[Statement, ...]


def used(program: Program) -> list[Variable]:
    """Once for each use. Deleting is no use."""
    return [variable for statement in program for variable in leaves(statement.value, Variable)]


def is_complete(program: Program) -> bool:
    return set(used(program)) <= {target for statement in program for target in statement.targets}


def pruned(program: Program) -> Program:
    """Without the inputs that nothing uses."""
    needed = set(used(program))
    return tuple(s for s in program if not isinstance(s.value, Buffer) or s.targets[0] in needed)


def buffers(program: Program) -> Iterator[tuple[int, Buffer]]:
    return ((place, s.value) for place, s in enumerate(program) if isinstance(s.value, Buffer))


def with_value(program: Program, place: int, value: Any) -> Program:
    return (*program[:place], replace(program[place], value=value), *program[place + 1 :])
