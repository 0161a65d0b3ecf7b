"""Finds the package that a library belongs to, from what pip, conda and wheels record."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tensorsan.errors import undecodable
from tensorsan.finding import Unchecked

MAX_METADATA = 64 << 20

_LIBRARY_NAME = re.compile(r".\.so(\.\d[\w.+-]*)?$")
_NOT_A_LIBRARY = re.compile(r"\.(py[co]?|debug|dbg|hmac|chk|sig|txt|json|gz|xz|zst|bak|orig)$")
_TORCH_PIN = re.compile(r"torch[ \t(]*([=<>~][^;)\n]*)\)?", re.IGNORECASE)
# Everything that zipfile raises for a damaged archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError, OverflowError)


def is_library_name(name: str) -> bool:
    return bool(_LIBRARY_NAME.search(name)) and not _NOT_A_LIBRARY.search(name)


@dataclass(eq=False)
class Package:
    name: str
    version: str
    folder: str = ""  # The folder or wheel that its files are relative to.
    torch_requirement: str | None = None  # Such as "torch==2.9.1".
    python_sources: Callable[[], Iterator[str]] = field(default=lambda: iter(()), repr=False)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def key(self) -> str:
        return _normal(self.name)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read_text(path: Path, errors: str = "replace") -> str:
    """Empty for a file that is missing, unreadable or too large: a package's records only improve the wording."""
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_METADATA else b""
    except (OSError, ValueError):
        return ""
    return data.decode("utf-8-sig", errors)


def read_json(path: Path) -> dict[str, object]:
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _from_metadata(text: str, stem: str, folder: str) -> Package:
    """`stem` is the NAME-VERSION of the file or folder, which serves where the metadata is lost."""
    from email.parser import HeaderParser  # Slow to import, and a healthy run never gets here.

    fields = HeaderParser().parsestr(text.lstrip())
    name, version, *_ = [*stem.split("-"), ""]
    pins = (_TORCH_PIN.fullmatch(requirement.strip()) for requirement in fields.get_all("Requires-Dist", ()))
    pin = next((f"torch{match[1].replace(' ', '')}" for match in pins if match), None)
    return Package(fields.get("Name", "").strip() or name, fields.get("Version", "").strip() or version, folder, pin)


def wheel_package(path: str, wheel: zipfile.ZipFile) -> Package:
    def texts(archive: zipfile.ZipFile, pattern: str) -> Iterator[str]:
        for member in archive.infolist():
            if re.fullmatch(pattern, member.filename) and member.compress_type <= zipfile.ZIP_DEFLATED:
                with contextlib.suppress(*ZIP_ERRORS), archive.open(member) as file:
                    yield file.read(MAX_METADATA).decode("utf-8-sig", "replace")

    def python_sources() -> Iterator[str]:
        with zipfile.ZipFile(path) as again:
            yield from texts(again, r".*\.py")

    package = _from_metadata(next(texts(wheel, r"[^/]+\.dist-info/METADATA"), ""), Path(path).stem, path)
    package.python_sources = python_sources
    return package


class Owners:
    """Answers for installed files, reading the records of each folder above them once."""

    def __init__(self) -> None:
        self._indexes: dict[Path, dict[str, Package]] = {}
        self.unchecked: list[Unchecked] = []

    def of(self, path: str) -> Package | None:
        file = Path(path)
        for folder in file.parents:
            index = self._index(folder)
            # An installer that lists no files still names the top-level package.
            top = file.relative_to(folder).parts[0].partition(".")[0]
            if package := index.get(path) or index.get(_normal(top)):
                return package
        # pip's record of a library in the environment's own lib/ lies deeper than the library.
        return next((index[path] for index in self._indexes.values() if path in index), None)

    def _index(self, folder: Path) -> dict[str, Package]:
        """Packages by the absolute paths of their libraries, or by their top-level names."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {}
            for name in _listing(folder):
                if name.endswith((".dist-info", ".egg-info")):
                    try:
                        index.update(_python_package(folder, folder / name))
                    except UnicodeDecodeError as error:
                        why = f"its RECORD or METADATA is {undecodable(error)}"
                        self.unchecked.append(Unchecked(f"which libraries belong to {folder / name}", why))
            for name in _listing(folder / "conda-meta"):
                index.update(_conda_package(folder, folder / "conda-meta" / name))
        return self._indexes[folder]


def _listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _python_package(site: Path, info: Path) -> dict[str, Package]:
    """Raises `UnicodeDecodeError` for the files that installers must write in UTF-8."""
    record = read_text(info / "RECORD", "strict").splitlines()
    libraries = _libraries_among(site, _first_column([row for row in record if ".so" in row]))
    if record and not libraries:
        return {}
    metadata = read_text(info / "METADATA", "strict") or read_text(info / "PKG-INFO")
    package = _from_metadata(metadata, info.stem, str(site))
    if record:
        _own_sources(package, site, lambda: _first_column(read_text(info / "RECORD").splitlines()))
        return dict.fromkeys(libraries, package)
    tops = read_text(info / "top_level.txt").split() or [package.key.replace("-", "_")]
    tops = [top for top in tops if top.isidentifier()]
    _own_sources(package, site, lambda: [str(file) for top in tops for file in (site / top).rglob("*.py")])
    return dict.fromkeys(map(_normal, tops), package)


def _conda_package(prefix: Path, path: Path) -> dict[str, Package]:
    def files(record: dict[str, object]) -> list[str]:
        listed = record.get("files")
        return [file for file in listed if isinstance(file, str)] if isinstance(listed, list) else []

    record = read_json(path)
    package = Package(str(record.get("name", path.stem)), str(record.get("version", "")), str(prefix))
    _own_sources(package, prefix, lambda: files(read_json(path)))
    return dict.fromkeys(_libraries_among(prefix, files(record)), package)


def _own_sources(package: Package, root: Path, files: Callable[[], list[str]]) -> None:
    package.python_sources = lambda: (read_text(root / file) for file in files() if file.endswith(".py"))


def _libraries_among(root: Path, files: list[str]) -> list[str]:
    return [os.path.normpath(root / file) for file in files if ".so" in file and is_library_name(file)]


def _first_column(rows: list[str]) -> list[str]:
    try:
        return [row[0].strip() for row in csv.reader(rows) if row]
    except csv.Error:
        return []
