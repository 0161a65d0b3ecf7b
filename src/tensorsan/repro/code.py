"""Python expressions as trees. Besides these nodes, a tree may hold plain literals, lists, tuples, dicts and slices."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")

# A list no longer than this may be a shape, and a dimension no larger may be built into a kernel.
SMALL = 4
_INTEGER = re.compile(r"(?<![\w.])(?<!\de[+-])\d+(?![\w.])")


@dataclass(frozen=True)
class Code:
    """`template` has a `{}` for each part. The lines in `setup` go once near the top of the script."""

    template: str
    parts: tuple[Any, ...] = ()
    setup: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Call:
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()
    names: tuple[str, ...] = ()  # Of its parameters, where they are public.
    fixed: bool = False  # Nothing would notice a missing argument, so none may be dropped.


@dataclass(frozen=True)
class Module:
    name: str
    alias: str = ""
    file: str = ""  # Only if it is not installed.

    @property
    def folder(self) -> str:
        return os.path.dirname(self.file)


@dataclass(frozen=True)
class Shared:
    """Something that is defined once near the top. `definition` is Code whose first part will be its name."""

    hint: str
    definition: Code
    private: str = ""  # What it gives away of the project.
    library: str = ""  # The file that it loads.


@dataclass(frozen=True)
class Source:
    """Functions that are copied from the project. Stands for the last one."""

    name: str
    text: str
    anonymous_name: str
    anonymous_text: str
    modules: tuple[Module, ...]

    @property
    def integers(self) -> list[int]:
        return integers_in(self.anonymous_text)

    def with_integers(self, change: Callable[[int], int]) -> Source:
        plain, anonymous = (_INTEGER.sub(lambda n: str(change(int(n[0]))), t) for t in (self.text, self.anonymous_text))
        return replace(self, text=plain, anonymous_text=anonymous)


@dataclass(frozen=True)
class Unknown:
    """A value that no script can make again."""

    what: str


TORCH = Module("torch")
CTYPES = Module("ctypes")
NUMPY = Module("numpy", "np")


def integers_in(code: str) -> list[int]:
    return list(map(int, _INTEGER.findall(code)))


def dotted(root: Any, path: str) -> Code:
    return Code("{}." + path, (root,))


def shared(hint: str, value: Any, private: str = "", library: str = "") -> Shared:
    return Shared(hint, Code("{} = {}", (value,)), private, library)


def transform(tree: Any, change: Callable[[Any], Any], is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """A copy of the tree with `change` applied to each leaf, and to each branch that is to count as one."""

    def each(items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(transform(item, change, is_leaf) for item in items)

    if is_leaf and is_leaf(tree):
        return change(tree)
    if isinstance(tree, Code):
        return replace(tree, parts=each(tree.parts))
    if isinstance(tree, Call):
        kwargs = zip(dict(tree.kwargs), each(dict(tree.kwargs).values()), strict=True)
        return replace(tree, function=each([tree.function])[0], args=each(tree.args), kwargs=tuple(kwargs))
    if type(tree) in (list, tuple):
        return type(tree)(each(tree))
    if type(tree) is dict:
        return dict(zip(tree, each(tree.values()), strict=True))
    if isinstance(tree, slice):
        return slice(*each((tree.start, tree.stop, tree.step)))
    return change(tree)


def find(tree: Any, matches: Callable[[Any], bool]) -> list[Any]:
    """The outermost branches and leaves that match."""
    found: list[Any] = []
    transform(tree, found.append, matches)
    return list(filter(matches, found))


def leaves(tree: Any, kind: type[T]) -> list[T]:
    """Those of exactly this type, so that a bool is no int."""
    return find(tree, lambda branch: type(branch) is kind)


def is_series(value: Any) -> bool:
    """Whether it is a long list of numbers."""
    return type(value) in (list, tuple) and len(value) > SMALL and all(type(n) in (int, float, bool) for n in value)


def unknowns(tree: Any) -> list[str]:
    """What no script can make of a tree, its setup and definitions included."""
    if isinstance(tree, Unknown):
        return [tree.what]
    if isinstance(tree, Code):
        return unknowns((tree.parts, tree.setup))
    if isinstance(tree, Call):
        return unknowns((tree.function, tree.args, tree.kwargs))
    if isinstance(tree, Shared):
        return unknowns(tree.definition)
    items = tree.values() if type(tree) is dict else tree if type(tree) in (list, tuple) else ()
    return [what for item in items for what in unknowns(item)]


def keys(tree: Any) -> list[Any]:
    """Of its dicts."""
    return [key for table in leaves(tree, dict) for key in (*table, *keys(list(table.values())))]


def with_keys(tree: Any, changes: dict[Any, Any]) -> Any:
    def change(leaf: Any) -> Any:
        return {changes.get(k, k): with_keys(v, changes) for k, v in leaf.items()} if type(leaf) is dict else leaf

    return transform(tree, change, lambda branch: type(branch) is dict)
