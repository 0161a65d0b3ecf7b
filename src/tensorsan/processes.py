"""Whether another process still runs."""

from __future__ import annotations


def is_running(pid: int) -> bool:
    """A process that has ended and has not been waited for does not."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return False
