"""Turns the paths given to `doctor` into libraries."""

from __future__ import annotations

import os
import re
import zipfile
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tensorsan.errors import UsageError
from tensorsan.finding import Unchecked
from tensorsan.libraries import environments
from tensorsan.libraries.elf import LinkerScript
from tensorsan.libraries.library import Libraries, Library, read_facts
from tensorsan.libraries.packages import ZIP_ERRORS, Owners, Package, is_library_name, wheel_package
from tensorsan.libraries.sources import MemberSource, Source, Unreadable

Progress = Callable[[int, int, str], None]  # Libraries done, libraries in all, and the name of the next.


@dataclass
class _Candidate:
    path: str
    source: Source
    root: str
    environment: str | None
    package: Package | None = None
    aliases: list[str] = field(default_factory=list)

    def owner(self, owners: Owners) -> Package | None:
        return self.package or next(filter(None, map(owners.of, [self.path, *self.aliases])), None)


def scan(paths: Sequence[str], progress: Progress = lambda *_: None) -> tuple[Libraries, list[Unchecked]]:
    """Reads every library under the paths, or in this environment if there are none."""
    for path in paths:
        if not os.path.lexists(path):
            raise UsageError(f"{path or 'an empty path'}: no such file or folder")
    finder = _Finder()
    for path in paths:
        finder.add(Path(os.path.abspath(path)))
    if not paths:
        for folder in environments.current_folders():
            finder.walk(folder, root="", installed=True)
    finder.follow_links()

    owners, libraries = Owners(), []
    for done, found in enumerate(finder.candidates):
        progress(done, len(finder.candidates), os.path.basename(found.path))
        try:
            facts = read_facts(found.source)
        except Unreadable as error:
            if not isinstance(error, LinkerScript) or found.path == found.root:  # Every conda environment has some.
                finder.unchecked.append(Unchecked(found.path, str(error)))
        else:
            package = partial(found.owner, owners)
            libraries.append(
                Library(found.path, found.source, facts, package, found.root, found.environment, found.aliases)
            )
    # pip's records lie deeper than the libraries that it puts in an environment's lib/.
    for found in finder.candidates:
        found.owner(owners)
    return Libraries(libraries, (entry.what for entry in finder.unchecked)), finder.unchecked + owners.unchecked


class _Finder:
    def __init__(self) -> None:
        self.candidates: list[_Candidate] = []
        self.unchecked: list[Unchecked] = []
        self._seen: dict[tuple[int, int], _Candidate | None] = {}
        self._links: deque[Callable[[], None]] = deque()

    def add(self, path: Path) -> None:
        is_python = re.fullmatch(r"python[\d.]*t?", path.name) and path.parent.name == "bin"
        if is_python and environments.is_environment(path.parent.parent):
            path = path.parent.parent
        if not os.path.isdir(path):
            self._file(path, str(path), None)
        elif environments.is_environment(path):
            for folder in [path, *environments.outside_folders(path)]:
                self.walk(folder, str(path), installed=True)
        else:
            self.walk(path, str(path), installed=False)

    def walk(self, top: Path, root: str, installed: bool, environment: str | None = None) -> None:
        """`installed` limits the walk to what an environment can import: no wheels, builds or other environments."""
        pending = [(top, installed, environment)]
        skipped: set[Path] = set()
        while pending:
            folder, installed, environment = pending.pop()
            if folder in skipped:
                continue
            if environments.is_environment(folder):
                if folder != top and installed:
                    continue
                skipped.update(environments.foreign_folders(folder))
                if folder != top:
                    installed, environment = True, str(folder)
            entries = self._entries(folder)
            if installed and any(entry.name in ("setup.py", "pyproject.toml") for entry in entries) and folder == top:
                skipped.add(folder / "build")
            inner = []
            for entry in entries:
                wanted = is_library_name(entry.name) or (entry.name.endswith(".whl") and not installed)
                if entry.is_symlink():
                    self._defer_link(Path(entry.path), wanted, root, installed, environment)
                elif entry.is_dir():
                    if entry.name not in (".git", "__pycache__"):
                        inner.append((Path(entry.path), installed, environment))
                elif wanted:
                    self._file(Path(entry.path), root, environment)
            pending += reversed(inner)

    def follow_links(self) -> None:
        """Links come last, so that a library is known by its own path where it has one."""
        while self._links:
            self._links.popleft()()

    def _defer_link(self, link: Path, wanted: bool, root: str, installed: bool, environment: str | None) -> None:
        if not os.path.isdir(link):
            if wanted:
                self._links.append(lambda: self._file(link, root, environment))
        elif not link.parent.resolve().is_relative_to(link.resolve()):  # A link upwards could lead to the whole disk.
            self._links.append(lambda: self.walk(link, root, installed, environment))

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        """Nothing for a folder that was already listed."""
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in self._seen:
                return []
            self._seen[status.st_dev, status.st_ino] = None
            with os.scandir(folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            self.unchecked.append(Unchecked(str(folder), f"it cannot be listed: {error.strerror}"))
            return []

    def _file(self, path: Path, root: str, environment: str | None) -> None:
        try:
            status = path.stat()
        except OSError as error:
            is_link = os.path.islink(path)
            why = "it is a link that leads to no file" if is_link else f"it cannot be read: {error.strerror}"
            self.unchecked.append(Unchecked(str(path), why))
            return
        identity = (status.st_dev, status.st_ino)  # As for the loader, one file under two names is one library.
        if identity in self._seen:
            if known := self._seen[identity]:
                known.aliases.append(str(path))
                if known.environment != environment:
                    known.environment = None
        elif path.suffix.lower() in (".whl", ".zip", ".egg") and path.is_file():
            self._seen[identity] = None
            self._wheel(str(path), root)
        else:
            candidate = self._seen[identity] = _Candidate(str(path), Source(str(path)), root, environment)
            self.candidates.append(candidate)

    def _wheel(self, path: str, root: str) -> None:
        try:
            with zipfile.ZipFile(path) as wheel:
                package = wheel_package(path, wheel)
                members = [member for member in wheel.infolist() if is_library_name(member.filename)]
                foreign = any(name.endswith((".pyd", ".dll", ".dylib")) for name in wheel.namelist())
        except ZIP_ERRORS as error:
            self.unchecked.append(Unchecked(path, f"it is damaged, or not a wheel: {error}"))
            return
        if foreign and not members:
            self.unchecked.append(Unchecked(path, "its libraries are for Windows or macOS"))
        for member in members:
            self.candidates.append(
                _Candidate(f"{path}/{member.filename}", MemberSource(path, member), root, None, package)
            )
