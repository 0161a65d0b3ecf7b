"""Finds a library's dependencies in the order that ld.so(8) gives. The system's own folders are left out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator

from tensorsan.libraries.facts import Facts


def folders(path: str, entries: Iterable[str]) -> list[str]:
    """Those of the RPATH or RUNPATH of the library at `path`."""
    origin = os.path.dirname(path)
    return [os.path.normpath(re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, entry)) for entry in entries if entry]


def library_path(variable: str) -> list[str]:
    """The folders of an LD_LIBRARY_PATH. An empty entry is the working folder."""
    return [os.path.abspath(entry) for entry in re.split("[:;]", variable)] if variable else []


def dependencies(
    path: str, facts: Facts, read: Callable[[str], Facts | None], from_environment: list[str], loaded: Iterable[str]
) -> Iterator[str]:
    """The files that loading a library brings in, in order, except under the names in `loaded`."""
    names = set(loaded)
    queue = [(path, facts, list[str]())]
    for path, facts, inherited in queue:
        own = folders(path, facts.search_path)
        # An RPATH serves all the libraries below. A RUNPATH serves only its own, and switches every RPATH off for it.
        passed_on = inherited if facts.has_runpath else own + inherited
        places = from_environment + own if facts.has_runpath else passed_on + from_environment
        for name in facts.needed:
            if name in names:
                continue
            names.add(name)
            candidates = folders(path, [name]) if "/" in name else [os.path.join(place, name) for place in places]
            for candidate in filter(os.path.isfile, candidates):
                if (found := read(candidate)) and found.machine == facts.machine:
                    queue.append((candidate, found, passed_on))
                    yield candidate
                    break
