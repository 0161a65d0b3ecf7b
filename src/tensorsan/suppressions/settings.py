"""Reads suppressions from a TOML file, and the settings in the pyproject.toml of a project."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from tensorsan.errors import UsageError, undecodable
from tensorsan.files import read_bytes
from tensorsan.kinds import KINDS
from tensorsan.options import USER_OPTIONS
from tensorsan.spelling import unknown
from tensorsan.suppressions.entry import FIELDS, Suppression

LARGEST_FILE = 1 << 20
_FLAGS = [option.flag for option in USER_OPTIONS.values()]


def from_file(path: str) -> list[Suppression]:
    document = _parse(read_bytes(path, LARGEST_FILE), path)
    settings = _settings(document)
    return _entries(_checked(document, path, []) if settings is None else _checked(settings, path, _FLAGS), path)


def from_project(folder: str) -> list[Suppression]:
    path, table = project_settings(folder)
    return _entries(table, path)


def project_settings(folder: str) -> tuple[str, dict[str, Any]]:
    """The path of the nearest pyproject.toml that has `[tool.tensorsan]`, and that table. Both may be empty."""
    for path in _project_files(folder):
        content = read_bytes(path, LARGEST_FILE)
        # A pyproject.toml that does not mention us is none of our business, even if it is broken.
        # One that does so in UTF-16 has zeros between the letters, and must be refused, not passed over.
        is_ours = b"tensorsan" in content.replace(b"\0", b"")
        if is_ours and (settings := _settings(_parse(content, path))) is not None:
            return path, _checked(settings, path, _FLAGS)
    return "", {}


def _parse(content: bytes, path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        text = content.decode("utf-8-sig")
        return dict(tomllib.loads(text))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is {undecodable(error)}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        # The line is spelled out, since what is wrong with it may be invisible, as a no-break space is.
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = ": " + ascii(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise UsageError(f"{path} is not valid TOML: {error}{line}") from None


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


def _checked(table: object, path: str, flags: list[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.tensorsan should be a table")
    for key in table:
        if key in FIELDS:
            raise UsageError(f"{path}: {key!r} belongs in a [[suppress]] table")
        if key.replace("_", "-") not in ("suppress", *flags):
            raise unknown(path, "key", key, ["suppress", *flags])
    return table


def _entries(table: dict[str, Any], path: str) -> list[Suppression]:
    entries = table.get("suppress", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path}: 'suppress' should be a list of tables; head each with double brackets")
    return [_entry(entry, path, number) for number, entry in enumerate(entries, 1)]


def _entry(table: dict[str, Any], path: str, number: int) -> Suppression:
    where = f"{path}, suppression {number}"
    for key, value in table.items():
        if key not in (*FIELDS, "reason"):
            raise unknown(where, "key", key, [*FIELDS, "reason"])
        if not isinstance(value, str) or not (value or key == "reason"):
            raise UsageError(f"{where}: {key!r} should be a string that is not empty")
    globs = {key: value for key, value in table.items() if key != "reason"}
    if not globs:
        raise UsageError(f"{where} would hide every finding; give it one of {', '.join(FIELDS)}")
    if not any(fnmatchcase(kind, globs.get("kind", "*")) for kind in KINDS):
        raise unknown(where, "kind", globs["kind"], list(KINDS))
    return Suppression(globs, os.path.abspath(path), number)
