"""The HTML report's filters. Each choice is a CSS class of the findings that it keeps, so no script is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorsan.console import short_path
from tensorsan.finding import Finding

# The steps that are part of the faulty call itself, outermost first.
INNER_ROLES = ("package", "kernel")


class Choice(NamedTuple):
    name: str  # Such as "file-3". It holds no text of the user's.
    text: str
    findings: int


class Filters(NamedTuple):
    choices: dict[str, list[Choice]]  # By filter. One finding needs none.
    classes: list[list[str]]  # For each finding.


def _files(finding: Finding) -> set[str]:
    frames = [finding.culprit, *(step.frame for step in finding.story if step.role in INNER_ROLES)]
    return {short_path(file) for file in [*(frame.file for frame in frames if frame), *finding.libraries]}


_VALUES: dict[str, Callable[[Finding], set[Any]]] = {
    "kind": lambda finding: {finding.kind},
    "file": _files,
    "rank": lambda finding: {*finding.ranks, finding.rank} - {None},
}


def filters(findings: Sequence[Finding]) -> Filters:
    made = Filters({}, [[] for _ in findings])
    for title, values_of in _VALUES.items():
        values = [values_of(finding) for finding in findings]
        counts = Counter(value for each in values for value in each)
        if len(findings) < 2 or not counts:
            continue
        names = {value: f"{title}-{number}" for number, value in enumerate(sorted(counts))}
        made.choices[title] = [Choice(name, str(value), counts[value]) for value, name in names.items()]
        for classes, each in zip(made.classes, values, strict=True):
            classes += [names[value] for value in sorted(each)]
    return made
