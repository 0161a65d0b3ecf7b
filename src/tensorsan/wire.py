"""An event as one line of JSON."""

from __future__ import annotations

import json
import os

from tensorsan import logfile
from tensorsan.events import Event


def append_event(path: str, type_name: str, **fields: object) -> None:
    """Adds an event without the native core."""
    with open(logfile.open_log(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(json.dumps({"count": 1, "type": type_name, "pid": os.getpid(), **fields}).encode() + b"\n")


def parse_event(line: bytes) -> Event | None:
    try:
        event = json.loads(line.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and isinstance(event.get("type"), str) and "count" in event else None
