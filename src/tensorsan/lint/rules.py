"""The rules. Each has a page in docs/lint/."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    name: str
    kind: str


TEMPORARY_ADDRESS = Rule("temporary-address", "use-after-free")
DANGLING_ADDRESS = Rule("dangling-address", "use-after-free")
DANGLING_BLOB = Rule("dangling-blob", "use-after-free")
WRITE_TO_COPY = Rule("write-to-copy", "lost-write")
DISCARDED_RESULT = Rule("discarded-result", "lost-write")
TEMPORARY_OUTPUT = Rule("temporary-output", "lost-write")
DEFAULT_STREAM = Rule("default-stream", "wrong-stream")

RULES = (
    TEMPORARY_ADDRESS,
    DANGLING_ADDRESS,
    DANGLING_BLOB,
    WRITE_TO_COPY,
    DISCARDED_RESULT,
    TEMPORARY_OUTPUT,
    DEFAULT_STREAM,
)
