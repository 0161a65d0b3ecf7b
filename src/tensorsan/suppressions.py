"""Drops findings that a team has accepted: `--suppress FILE`, and `[tool.tensorsan]` in pyproject.toml."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tensorsan.errors import UsageError
from tensorsan.finding import Finding, Report, merge
from tensorsan.kinds import KINDS
from tensorsan.log import read_log
from tensorsan.options import SUPPRESSING
from tensorsan.report.files import read_text
from tensorsan.report.wording import printable, short_path
from tensorsan.wire import append_event

LARGEST_FILE = 1 << 20
_FIELDS = ("kind", "file", "function", "operator", "library", "rule")


class Suppression(NamedTuple):
    """Globs by field, all of which must match. `source` is the absolute path of the file that has them."""

    globs: dict[str, str]
    source: str
    number: int

    def matches(self, finding: Finding) -> bool:
        return all(self._field_matches(field, glob, finding) for field, glob in self.globs.items())

    def _field_matches(self, field: str, glob: str, finding: Finding) -> bool:
        values = [value for value in _values(finding, field) if value]
        if field in ("file", "library"):
            return any(_path_matches(path, glob, os.path.dirname(self.source)) for path in values)
        return any(value == glob or fnmatchcase(value, glob) for value in values)

    def __str__(self) -> str:
        globs = ", ".join(f'{field} = "{glob}"' for field, glob in self.globs.items())
        return f"suppression {self.number} of {short_path(self.source)} ({globs})"


def _values(finding: Finding, field: str) -> list[str | None]:
    culprit, native, operator = finding.culprit, finding.native, finding.operator
    values: dict[str, list[str | None]] = {
        "kind": [finding.kind],
        "file": [culprit.file if culprit else None, native.file if native else None],
        "function": [culprit.function if culprit else None, finding.function, native.function if native else None],
        "operator": [operator, operator and operator.replace("::", "."), operator and operator.rpartition("::")[2]],
        "library": [native.library if native else None, *finding.libraries],
        "rule": [finding.rule],
    }
    return values[field]


def _path_matches(path: str, glob: str, project: str) -> bool:
    """A glob matches the whole path or its last parts; the folders above the project do not count as parts."""
    try:
        whole = os.path.abspath(path)
    except OSError:  # The working folder was removed.
        whole = os.path.join(project, path)
    glob += "*" if glob.endswith("/") else ""
    if glob.startswith(("./", "../")):
        names = [os.path.relpath(whole, project), os.path.relpath(os.path.realpath(whole), os.path.realpath(project))]
        names, glob = (
            [name for name in names if name.startswith("../") == glob.startswith("../")],
            os.path.normpath(glob),
        )
    elif os.path.isabs(glob):
        names = [whole]
    else:
        inside = _below(whole, project) or _below(whole, os.curdir)
        parts = (inside or whole.lstrip(os.sep)).replace(os.sep, "/").split("/")
        # The first is for a leading `*/` or `**/`, which may stand for no folder at all.
        names = ["/".join(["", *parts]), *("/".join(parts[start:]) for start in range(len(parts)))]
    globs = {glob, glob.replace("/**/", "/")}
    return path == glob or any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs)


def _below(path: str, folder: str) -> str | None:
    """The path from a folder that the file is in, also by way of a link."""
    for resolve in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(OSError):  # The working folder was removed.
            if (rest := resolve(path).removeprefix(os.path.join(resolve(folder), ""))) != resolve(path):
                return rest
    return None


class Suppressions:
    """All the suppressions in force, and which of them have matched."""

    def __init__(self, entries: Iterable[Suppression] = ()) -> None:
        self.entries = list(entries)
        self.used: set[int] = set()

    @classmethod
    def load(cls, files: Sequence[str] = (), folder: str = os.curdir) -> Suppressions:
        """Reads `files`, and the settings of the project that `folder` is in. Raises `UsageError`."""
        entries = [entry for file in files for entry in _from_file(file)] + _from_project(folder)
        return cls({(entry.source, entry.number): entry for entry in entries}.values())

    def publish(self, log: str) -> set[str]:
        """Tells the processes that will write to `log`. Returns the modes in which they must then start."""
        if not self.entries:
            return set()
        append_event(log, "suppressions", entries=self.entries)
        return {SUPPRESSING}

    @classmethod
    def published(cls, log: str) -> Suppressions:
        events = (event for event in read_log(log)[0].values() if event["type"] == "suppressions")
        return cls(Suppression(*entry) for event in events for entry in event["entries"])

    def matches(self, finding: Finding) -> bool:
        matching = {index for index, entry in enumerate(self.entries) if entry.matches(finding)}
        self.used |= matching
        return bool(matching)

    def apply(self, report: Report) -> Report:
        """Drops what matches, and only then merges, so that it cannot take another finding on its line with it."""
        kept: list[Finding] = []
        dropped: list[Finding] = []
        for finding in report.findings:
            (dropped if self.matches(finding) else kept).append(finding)
        return dataclasses.replace(report, findings=merge(kept), suppressed=report.suppressed + len(merge(dropped)))

    def unused(self) -> list[Suppression]:
        return [entry for index, entry in enumerate(self.entries) if index not in self.used]


def _parse(text: str, path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(text))
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        # The line is spelled out, since what is wrong with it may be invisible, as a no-break space is.
        lines = [
            text.split("\n")[int(number) - 1] for number in re.findall(r"\(at line (\d+), column \d+\)$", str(error))
        ]
        raise UsageError(f"{path} is not valid TOML: {error}" + "".join(f": {line[:80]!a}" for line in lines)) from None


def _from_file(path: str) -> list[Suppression]:
    document = _parse(read_text(path, LARGEST_FILE), path)
    settings = _settings(document)
    return _from_table(document, path) if settings is None else _from_table(settings, path)


def _from_project(folder: str) -> list[Suppression]:
    for path in _project_files(folder):
        text = read_text(path, LARGEST_FILE)
        # A pyproject.toml that does not mention us is none of our business, even if it is broken.
        if "tensorsan" in text and (settings := _settings(_parse(text, path))) is not None:
            return _from_table(settings, path)
    return []


def _project_files(folder: str) -> Iterator[str]:
    """Each pyproject.toml from `folder` up to the repository's root."""
    try:
        folder = os.path.abspath(folder)
    except OSError:  # The working folder was removed.
        return
    while True:
        path = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(path) and os.access(path, os.R_OK):
            yield path
        if os.path.exists(os.path.join(folder, ".git")) or folder == os.path.dirname(folder):
            return
        folder = os.path.dirname(folder)


def _settings(document: dict[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("tensorsan") if isinstance(tools, dict) else None


def _from_table(table: object, path: str) -> list[Suppression]:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.tensorsan should be a table")
    for key in table:
        if key in _FIELDS:
            raise UsageError(f"{path}: {key!r} belongs in a [[suppress]] table")
        if key != "suppress":
            raise unknown(path, "key", key, ["suppress"])
    entries = table.get("suppress", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path}: 'suppress' should be a list of tables; head each with double brackets")
    return [_entry(entry, path, number) for number, entry in enumerate(entries, 1)]


def _entry(table: dict[str, Any], path: str, number: int) -> Suppression:
    where = f"{path}, suppression {number}"
    for key, value in table.items():
        if key not in (*_FIELDS, "reason"):
            raise unknown(where, "key", key, [*_FIELDS, "reason"])
        if not isinstance(value, str) or not (value or key == "reason"):
            raise UsageError(f"{where}: {key!r} should be a string that is not empty")
    globs = {key: value for key, value in table.items() if key != "reason"}
    if not globs:
        raise UsageError(f"{where} would hide every finding; give it one of {', '.join(_FIELDS)}")
    if not any(fnmatchcase(kind, globs.get("kind", "*")) for kind in KINDS):
        raise unknown(where, "kind", globs["kind"], list(KINDS))
    return Suppression(globs, os.path.abspath(path), number)


def unknown(where: str, noun: str, word: str, choices: list[str]) -> UsageError:
    """The error for a misspelled word, with the likeliest correction."""
    import difflib

    word = word[:80]
    close = difflib.get_close_matches(word.lower(), choices, n=1) or [c for c in choices if word and c.startswith(word)]
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return UsageError(f"{printable(where)}: unknown {noun} {word!r}; {advice}")
