"""Keeps the facts of large libraries between runs. Reading libtorch's symbols anew would take half a second."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from pathlib import Path

import tensorsan
from tensorsan.libraries.facts import Facts
from tensorsan.libraries.library import read_facts
from tensorsan.libraries.sources import Source

FORMAT = 2  # Raise it when the meaning of a fact changes.
MIN_BYTES = 1 << 20  # Smaller libraries are read as fast as their entries.


def facts_of(path: str) -> Facts:
    """A cache that is missing, damaged or read-only only costs time."""
    try:
        status = os.stat(path)
        entry = _folder() / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.json"
    except (OSError, RuntimeError):
        return read_facts(Source(path))
    if status.st_size < MIN_BYTES:
        return read_facts(Source(path))
    stamp = [FORMAT, tensorsan.__version__, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
    with contextlib.suppress(OSError, ValueError, TypeError):
        saved_stamp, fields = json.loads(entry.read_bytes())
        if saved_stamp == stamp:
            return Facts(**fields)
    facts = read_facts(Source(path))
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:  # Other runs may be reading the entry.
            Path(scratch, "new").write_text(json.dumps([stamp, dataclasses.asdict(facts)]), encoding="ascii")
            os.replace(Path(scratch, "new"), entry)
    return facts


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensorsan", "libraries")
