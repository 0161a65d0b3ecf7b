"""The modes of watching: one table for the command line, `enable()` and the processes below `run`."""

from __future__ import annotations

ENVIRONMENT_VARIABLE = "TENSORSAN_RUN"
RECORD_VARIABLE = "TENSORSAN_RECORD"  # Set by `repro`.
PYTEST_MARKER = "tensorsan_expect"

MODES = {
    "light": "allocator checks only, with no per-operator hook; cheap enough to leave on",
    "exact": "byte-exact guards everywhere; the last bits of some results may change",
    "keep_going": "go on after an error wherever that is safe",
}

# No option: there are suppressions, so each process must look at an error before it stops.
SUPPRESSING = "suppressing"
# No option: the log is that of a process that called `enable()`, so each process reports its own findings.
ENABLED = "enabled"


def encode(log: str, modes: set[str]) -> str:
    from tensorsan import logfile

    return f"{','.join(sorted(modes))}:{logfile.fingerprint(log)}:{log}"


def decode(text: str) -> tuple[str, str, set[str]]:
    """The log's path, its fingerprint, and the modes."""
    modes, _, rest = text.partition(":")
    fingerprint, _, log = rest.partition(":")
    return log, fingerprint, set(modes.split(","))
