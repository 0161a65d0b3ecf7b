"""Tells tensorsan's own output files from all others, which it must never replace."""

from __future__ import annotations

import json
from typing import Any

LARGEST_REPORT = 256 << 20
_HEAD = 1024

# For each kind of output: what it is called, and for JSON, the lists that it has beside "schema".
KINDS = {
    "json": ("a JSON report", ("findings", "unchecked")),
    "explain": ("an explanation", ("expressions", "comparisons")),
    "selftest": ("a selftest result", ("results", "unchecked")),
    "sarif": ("a SARIF report", ()),
    "html": ("an HTML report", ()),
}


def is_output(path: str, kind: str) -> bool:
    """Raises `OSError`."""
    if kind == "html":
        with open(path, "rb") as file:
            head = file.read(_HEAD)
            file.seek(max(file.seek(0, 2) - _HEAD, 0))
            return b"<title>tensorsan: " in head and b"<footer>Written by tensorsan " in file.read()
    data = read_object(path)
    if kind == "sarif":
        try:
            return {run["tool"]["driver"]["name"] for run in data["runs"]} == {"tensorsan"}
        except (KeyError, TypeError):
            return False
    return type(data.get("schema")) is int and all(isinstance(data.get(key), list) for key in KINDS[kind][1])


def read_object(path: str) -> dict[str, Any]:
    """The JSON object in a file, or an empty one if it has none. Raises `OSError`."""
    with open(path, "rb") as file:
        is_object = file.read(_HEAD).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
        if not is_object or file.seek(0, 2) > LARGEST_REPORT:  # A checkpoint is not worth reading through.
            return {}
        file.seek(0)
        try:
            return dict(json.load(file))
        except (ValueError, RecursionError):
            return {}
