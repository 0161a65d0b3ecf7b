"""Finds the source files under some paths and hands each to the checker for its language."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorsan.errors import UsageError
from tensorsan.finding import Report, Unchecked, merge
from tensorsan.lint.cpp import check_cpp
from tensorsan.lint.notebook import check_notebook
from tensorsan.lint.python import check_python
from tensorsan.lint.source import MOST_DEPTH, Source, TooDeep, Unreadable

MOST_SOURCE_BYTES = 8 << 20
MOST_NOTEBOOK_BYTES = 256 << 20  # Their outputs are large, and are not parsed as code.
CALLS_PER_LEVEL = 8  # That the rules make to follow one level of nesting.

CHECKERS = {
    ".py": check_python,
    ".pyw": check_python,
    ".ipynb": check_notebook,
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".h", ".hh", ".hpp", ".hxx", ".cu", ".cuh", ".hip"), check_cpp),
}
SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}


def lint(paths: Sequence[str], exclude: Sequence[str] = ()) -> tuple[Report, int]:
    """The report, and the number of files that were checked."""
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"{path}: no such file or folder")
    report, checked, seen = Report(), 0, set()
    for file in (file for path in paths for file in _files(Path(os.path.abspath(path)), exclude, report)):
        if (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        try:
            source = check_file(file)
        except Unreadable as error:
            report.unchecked.append(Unchecked(_shown(file), str(error)))
            continue
        checked += 1
        source.findings.sort(key=lambda found: (found.culprit.line, found.culprit.column) if found.culprit else ())
        report.findings += merge(source.findings, by_variant=True)
        report.unchecked += [Unchecked(f"{_shown(file)}, {part.what}", part.why) for part in source.unchecked]
        report.suppressed += source.ignored
    return report, checked


def check_file(file: Path) -> Source:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, CALLS_PER_LEVEL * MOST_DEPTH))
    try:
        if not file.is_file():
            raise Unreadable("it is not a regular file")
        checker = CHECKERS.get(file.suffix.lower())
        most = MOST_NOTEBOOK_BYTES if checker is check_notebook else MOST_SOURCE_BYTES
        if file.stat().st_size > most:
            raise Unreadable(f"it is larger than {most >> 20} MiB")
        data = file.read_bytes()
        if checker is None and data.startswith(b"#!") and b"python" in data.partition(b"\n")[0]:
            checker = check_python
        if checker is None:
            raise Unreadable("it is not a Python, notebook, C++ or CUDA file")
        if b"\0" in data:
            raise Unreadable("it is not a text file, or is in UTF-16 or UTF-32; save it as UTF-8")
        return checker(str(file), data)
    except OSError as error:
        raise Unreadable(f"it cannot be read: {error.strerror}") from None
    except (RecursionError, MemoryError):
        raise TooDeep from None
    finally:
        sys.setrecursionlimit(limit)


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _files(root: Path, exclude: Sequence[str], report: Report) -> Iterator[Path]:
    def wanted(path: Path) -> bool:
        names = (path.name, _shown(path), str(path))
        return not any(fnmatch.fnmatch(name, glob.rstrip("/")) for glob in exclude for name in names)

    def unreadable(error: OSError) -> None:
        report.unchecked.append(Unchecked(_shown(Path(error.filename)), f"it cannot be read: {error.strerror}"))

    if not root.is_dir():
        yield from filter(wanted, [root])
        return
    for folder, folders, names in os.walk(root, onerror=unreadable):
        folders[:] = sorted(name for name in folders if _is_project(Path(folder, name)) and wanted(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if file.suffix.lower() in CHECKERS and wanted(file))


def _is_project(folder: Path) -> bool:
    """Whether a folder met on the way holds the project's own code, unlike a cache or an environment."""
    if folder.name.startswith(".") or folder.name in SKIPPED_FOLDERS:
        return False
    return not any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
