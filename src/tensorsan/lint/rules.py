"""The rules. Each has a page in docs/lint/."""

from enum import Enum


class Rule(Enum):
    TEMPORARY_ADDRESS = "temporary-address", "use-after-free"
    DANGLING_ADDRESS = "dangling-address", "use-after-free"
    DANGLING_BLOB = "dangling-blob", "use-after-free"
    WRITE_TO_COPY = "write-to-copy", "lost-write"
    DISCARDED_RESULT = "discarded-result", "lost-write"
    TEMPORARY_OUTPUT = "temporary-output", "lost-write"
    DEFAULT_STREAM = "default-stream", "wrong-stream"

    def __init__(self, title: str, kind: str) -> None:
        self.title, self.kind = title, kind
