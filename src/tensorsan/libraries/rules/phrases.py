"""Wording that the rules share."""

from __future__ import annotations

from collections.abc import Iterable

from tensorsan.libraries.library import Library


def listed(items: Iterable[object], most: int = 4) -> str:
    """Such as "a, b and c", without repeats."""
    names = list(dict.fromkeys(map(str, items)))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def makers(libraries: Iterable[Library]) -> str:
    """The packages with their versions, or the libraries' names where they have no package."""
    return listed(library.package or library.name for library in libraries)


def paths(libraries: Iterable[Library]) -> list[str]:
    return list(dict.fromkeys(library.path for library in libraries))
