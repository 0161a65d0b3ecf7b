"""One native library, and a set of them that may meet in a process."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tensorsan.finding import Unchecked
from tensorsan.libraries import search
from tensorsan.libraries.elf import Symbols, open_elf
from tensorsan.libraries.facts import Facts, gather
from tensorsan.libraries.fatbin import GpuCode, read_gpu_code
from tensorsan.libraries.installed import is_installed
from tensorsan.libraries.packages import Package
from tensorsan.libraries.sources import Source, Unreadable


def read_facts(source: Source) -> Facts:
    with open_elf(source) as elf:
        return gather(elf, elf.symbols())


@dataclass(eq=False)
class Library:
    """The symbols and the GPU code are read only if a rule asks. What then fails is added to `problems`."""

    path: str
    source: Source
    facts: Facts
    find_package: Callable[[], Package | None]  # Slow in a large environment, and a healthy run never asks.
    root: str = ""  # The PATH under which it was found.
    environment: str | None = None  # Set for an environment that lies inside a scanned folder.
    aliases: list[str] = field(default_factory=list)  # The paths of links to it.
    problems: list[Unchecked] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name} ({self.package})" if self.package else self.name

    @cached_property
    def package(self) -> Package | None:
        return self.find_package()

    @cached_property
    def is_homemade(self) -> bool:
        """Built by the user, as opposed to installed with a package, with Python or with the system."""
        if is_installed(self.path):
            return False
        in_conda = os.path.isdir(os.path.join(self.folder, os.pardir, "conda-meta"))
        return not in_conda and self.package is None

    @cached_property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def soname(self) -> str:
        """The name by which the loader knows it."""
        return self.facts.soname or self.name

    @cached_property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def owner(self) -> str:
        """What the user would upgrade or replace."""
        return self.package.name if self.package else self.name

    @property
    def import_name(self) -> str | None:
        """The top-level module that it lies in, which need not be named like its package."""
        if self.package is None:
            return None
        inside = re.split(r"/(?:site-packages|purelib|platlib)/", self.path.removeprefix(self.package.folder))[-1]
        top = inside.lstrip("/").partition("/")[0].partition(".")[0]
        return top if top.isidentifier() and top != "lib" else self.package.name

    @property
    def group(self) -> object:
        """Equal for libraries that are fixed together, and so are reported together."""
        return self.package or self

    @cached_property
    def symbols(self) -> Symbols:
        try:
            with open_elf(self.source) as elf:
                return elf.symbols()
        except Unreadable as error:
            self.problems.append(Unchecked(self.path, str(error)))
            return Symbols({}, {})

    def code(self, names: list[str]) -> list[bytes]:
        """The machine code of some of its functions, or nothing."""
        functions = [self.symbols.defined[name] for name in names]
        try:
            with open_elf(self.source) as elf:
                return list(map(elf.code, functions))
        except Unreadable:
            return []

    @cached_property
    def gpu_code(self) -> GpuCode:
        try:
            with open_elf(self.source) as elf:
                section = elf.section(".nv_fatbin")
                return read_gpu_code(self.source, *section) if section else Counter()
        except Unreadable as error:
            self.problems.append(Unchecked(f"GPU code in {self.path}", str(error)))
            return Counter()

    def can_meet(self, other: Library) -> bool:
        """False where no process could hold both."""
        if self is other or self.facts.machine != other.facts.machine:
            return False
        if self.environment and other.environment and self.environment != other.environment:
            return False
        mine, theirs = self.package, other.package
        return not (mine and theirs and mine is not theirs and mine.key == theirs.key)

    def is_variant_of(self, other: Library) -> bool:
        """Whether both look like builds of one library, for different versions or processors, of which one is used."""
        if self.facts.soname and self.facts.soname == other.facts.soname:
            return True
        if self.package is not other.package:
            return False
        if self.package is None:  # A project's build tree holds copies, and builds for other Pythons.
            return ".cpython-" in self.name and _module(self.path) == _module(other.path)
        return _without_variant(self.name) == _without_variant(other.name)


def _module(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return os.path.basename(folder), name.partition(".")[0]


def _without_variant(name: str) -> str:
    return re.sub(r"[_-]?(avx\w*|sse\w*|sve\w*|neon|\d+)", "", name.partition(".")[0])


class Libraries:
    """Libraries that are judged together, and the links between them."""

    def __init__(self, members: Iterable[Library], unreadable: Iterable[str] = ()) -> None:
        self.unreadable = set(unreadable)
        self._members = list(members)
        self._by_name: defaultdict[str, list[Library]] = defaultdict(list)
        self._dependencies: dict[Library, set[Library]] = {}
        for library in self._members:
            for name in {library.name, library.soname, *map(os.path.basename, library.aliases)}:
                self._by_name[name].append(library)

    def __iter__(self) -> Iterator[Library]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def resolve(self, library: Library, needed: str) -> Library | None:
        """The member that would most likely satisfy one of a library's DT_NEEDED entries."""
        folders = search.folders(library.path, library.facts.search_path)
        return min(
            (other for other in self._by_name.get(os.path.basename(needed), ()) if library.can_meet(other)),
            key=lambda other: (
                other.folder not in folders,
                other.group is not library.group,
                other.root != library.root,
            ),
            default=None,
        )

    def dependencies(self, library: Library) -> set[Library]:
        """The members that loading it brings in, directly or not."""
        if library not in self._dependencies:
            found, pending = {library}, [library]
            for current in pending:
                for needed in current.facts.needed:
                    if (other := self.resolve(current, needed)) and other not in found:
                        found.add(other)
                        pending.append(other)
            self._dependencies[library] = found - {library}
        return self._dependencies[library]

    def are_linked(self, first: Library, second: Library) -> bool:
        return first in self.dependencies(second) or second in self.dependencies(first)


@dataclass
class History:
    """What one process did with its libraries. Rules that have it need not guess. Steps count the process's loads."""

    loaded_at: dict[Library, int] = field(default_factory=dict)
    global_at: dict[Library, int] = field(default_factory=dict)  # When its symbols became visible to all.
    deep: set[Library] = field(default_factory=set)  # Loaded with RTLD_DEEPBIND, and so served by themselves first.
    running: set[Library] = field(default_factory=set)  # On the stack when the process crashed.
    loading: set[Library] = field(default_factory=set)  # Being loaded then.

    @property
    def crashed(self) -> set[Library]:
        return self.running | self.loading

    def offers_symbols(self, first: Library, second: Library) -> bool:
        """Whether the loader searched `first` before `second`'s own definitions and dependencies."""
        return first in self.global_at and self.global_at[first] < self.loaded_at[second] and second not in self.deep
