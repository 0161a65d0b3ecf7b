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


def encode(log: str, modes: set[str]) -> str:
    return f"{','.join(sorted(modes))}:{log}"


def decode(text: str) -> tuple[str, set[str]]:
    modes, _, log = text.partition(":")
    return log, set(modes.split(","))
