"""What tensorsan has to say: findings, and the report that holds them.

The field names are those of the JSON report.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from tensorsan.kinds import Severity

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # The worst comes first.


@dataclass(frozen=True)
class Frame:
    """A place in source code. Columns count characters from 0, and `end_column` is exclusive."""

    file: str
    line: int
    function: str = ""
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None
    # The text of `line`, so that a saved report reads the same on another machine.
    source: str | None = None


@dataclass(frozen=True)
class NativeFrame:
    """A place in machine code. `file` and `line` need debug information."""

    function: str | None = None
    library: str | None = None
    offset: int | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class TensorInfo:
    """A view of a storage. `strides` and `offset` count elements."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage_bytes: int
    device: str = "cpu"
    name: str | None = field(default=None, compare=False)  # What the user calls it.

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Access:
    """The bytes that were touched. `offset` counts from the storage's start and may be negative."""

    description: str
    offset: int | None = None
    size: int | None = None


@dataclass(frozen=True)
class Step:
    """One event in a tensor's life, or another place that explains a finding."""

    role: str  # made, exposed, freed, saved, forward, used, ...
    frame: Frame
    label: str


@dataclass(frozen=True)
class Package:
    """An installed package, and its line that the culprit has led to."""

    name: str
    version: str | None = None
    frame: Frame | None = None


@dataclass
class Finding:
    """One fault, with all its repeats at one place."""

    kind: str
    severity: Severity
    message: str
    count: int = 1
    culprit: Frame | None = None
    label: str | None = None  # Goes under the culprit's source line.
    callers: list[Frame] = field(default_factory=list)  # The user's frames outside the culprit, innermost first.
    operator: str | None = None  # Such as "aten::index_add_".
    function: str | None = None  # The native function that Python called.
    native: NativeFrame | None = None  # The machine code that made the access.
    tensor: TensorInfo | None = None
    access: Access | None = None
    touched: TensorInfo | None = None  # For a layout or an overlap: the other view of `tensor`'s storage.
    module: str | None = None  # The innermost running nn.Module, by its path or else its class.
    step: int | None = None  # How many optimizer steps were done.
    package: Package | None = None
    story: list[Step] = field(default_factory=list)  # In the order in which it happened.
    picture: str | None = None  # Preformatted text.
    notes: list[str] = field(default_factory=list)
    help: str | None = None
    rule: str | None = None  # The lint rule.
    libraries: list[str] = field(default_factory=list)
    symbol: str | None = None
    pid: int | None = None
    rank: int | None = None
    ranks: list[int] = field(default_factory=list)  # Every rank that had it, where there are several.
    host: str | None = None
    neighbours: str | None = None  # Digests of the code around the culprit, for a baseline.

    @property
    def identity(self) -> tuple[object, ...]:
        """Findings with the same identity are repeats of one another."""
        if self.libraries:
            return (self.kind, self.symbol, *sorted(self.libraries))
        if self.culprit:
            return (self.kind, self.culprit.file, self.culprit.line)
        return (self.kind, self.operator or self.function or self.message)

    @property
    def variant(self) -> tuple[object, ...]:
        """Repeats with the same variant are alike to every suppression, so they may be merged before those apply."""
        native = self.native or NativeFrame()
        names = self.operator, self.function, self.culprit and self.culprit.function, self.rule
        return (*self.identity, self.severity, *names, native.library, native.function, native.file)

    def outranks(self, other: Finding) -> bool:
        return SEVERITIES.index(self.severity) < SEVERITIES.index(other.severity)


@dataclass(frozen=True)
class Unchecked:
    """Something that could not be watched, so that silence is not mistaken for safety."""

    what: str
    why: str
    count: int | None = field(default=None, compare=False)  # How many checks were skipped, where there were several.

    def __str__(self) -> str:
        return f"{self.what}: {self.why}" + (f" ({self.count:,} times)" if self.count else "")


def describe_failure(error: Exception) -> str:
    """For a mistake of tensorsan's own, after which it goes on."""
    return f"tensorsan's own code failed with {type(error).__name__}: {error!s:.200}"


def merge_unchecked(entries: Iterable[Unchecked]) -> list[Unchecked]:
    """One for each reason. What each process said only once is a state, such as a mode, and gets no count."""
    counts: dict[Unchecked, list[int]] = {}
    for entry in entries:
        counts.setdefault(entry, []).append(entry.count or 1)
    return [Unchecked(e.what, e.why, sum(each) if max(each) > 1 else None) for e, each in counts.items()]


@dataclass
class Report:
    """Findings in order of first occurrence, and what went unchecked."""

    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    suppressed: int = 0
    merged: int = field(default=0, compare=False)  # How many saved reports it was made from.

    @property
    def failed(self) -> bool:
        return any(finding.severity != "note" for finding in self.findings)


def merge(findings: Iterable[Finding], by_variant: bool = False) -> list[Finding]:
    """Folds repeats into copies of the first of their worst occurrences, adding up counts and ranks."""
    merged: dict[tuple[object, ...], Finding] = {}
    for finding in findings:
        key = finding.variant if by_variant else finding.identity
        earlier = merged.get(key)
        if earlier is None or finding.outranks(earlier):
            merged[key] = Finding(**vars(finding))
        if earlier:
            ranks = {*earlier.ranks, *finding.ranks, *(r for r in (earlier.rank, finding.rank) if r is not None)}
            merged[key].count = earlier.count + finding.count
            merged[key].ranks = sorted(ranks) if len(ranks) > 1 else []
    return list(merged.values())


class Found(Exception):
    """Raised in the watched program for an error. `findings` says what broke."""

    __module__ = "tensorsan"

    def __init__(self, findings: Iterable[Finding] = (), text: str | None = None) -> None:
        if isinstance(findings, str):  # DataLoader makes a worker's exception anew from its text.
            findings, text = (), findings
        self.findings = list(findings)
        self.text = text or "\n".join(f"{f.severity}[{f.kind}]: {f.message}" for f in self.findings)
        super().__init__(self.findings, self.text)

    def __str__(self) -> str:
        return self.text
