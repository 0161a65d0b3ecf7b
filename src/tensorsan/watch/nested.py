"""The one walk over arguments and results, through their tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

MAX_DEPTH = 8  # A list may hold itself, so a container this deep counts as a leaf.

Items = Iterable[tuple[Any, Any]]


def items(value: Any) -> Items | None:
    """A container's keys or indices, each with its value. None for anything else."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, (list, tuple)) else None


def leaves(
    value: Any, items_of: Callable[[Any], Items | None] = items, depth: int = MAX_DEPTH
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf in order, with the keys that lead to it. Another `items_of` can open more types, or skip items."""
    inside = items_of(value) if depth else None
    if inside is None:
        yield (), value
        return
    for key, item in inside:
        for keys, leaf in leaves(item, items_of, depth - 1):
            yield (key, *keys), leaf


def map_leaves(function: Callable[[Any], Any], value: Any, depth: int = MAX_DEPTH) -> Any:
    """`value` with `function` applied to each leaf. A container in which nothing changes stays the same object."""
    inside = items(value) if depth else None
    if inside is None:
        return function(value)
    old = dict(inside)
    new = {key: map_leaves(function, item, depth - 1) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if isinstance(value, dict):
        return new
    return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(list(new.values()))


def substitute(value: Any, replacements: dict[int, Any]) -> Any:
    """`value` with the leaves whose ids are given replaced."""
    return map_leaves(lambda leaf: replacements.get(id(leaf), leaf), value)
