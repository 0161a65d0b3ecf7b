"""One suppression, and the findings that it matches."""

from __future__ import annotations

import contextlib
import os
from fnmatch import fnmatchcase
from typing import NamedTuple

from tensorsan.console import short_path
from tensorsan.finding import Finding

FIELDS = ("kind", "file", "function", "operator", "library", "rule")


class Suppression(NamedTuple):
    """Globs by field, all of which must match. `source` is the absolute path of the file that has them, if any."""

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
        names = [name for name in names if name.startswith("../") == glob.startswith("../")]
        glob = os.path.normpath(glob)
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
