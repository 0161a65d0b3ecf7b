"""Observations side by side, as text."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorsan.console import printable
from tensorsan.explainer.kernels import short_name
from tensorsan.explainer.results import Agreement, Observation
from tensorsan.grammar import counted
from tensorsan.views.describe import traits
from tensorsan.watch.tracing import Operator

MOST_LINES = 40  # In one cell. The JSON has them all.
WAITS = "[host waits]"


def render(observations: Sequence[Observation], agreements: Sequence[Agreement], width: int) -> str:
    columns = [_cells(observation) for observation in observations]
    labels = [label for label in columns[0] if any(column[label] for column in columns)]
    differing = {label for label in labels if label and any(c[label] != columns[0][label] for c in columns)}
    margin = max(map(len, labels)) + 2 * (len(columns) > 1)
    blocks = []
    for group in _fitting(columns, width - margin):
        widths = [_width(column) for column in group]
        lines = []
        for label in labels:
            heading = f"{'*' if label in differing else ' '} {label}" if len(columns) > 1 else label
            rows = list(itertools.zip_longest(*(column[label] or ["-"] for column in group), fillvalue=""))
            rows += [tuple("-" * size for size in widths)] * (not label)
            for at, row in enumerate(rows):
                cells = (text.ljust(size) for text, size in zip(row, widths, strict=True))
                lines.append("   ".join([("" if at else heading).ljust(margin), *cells]).rstrip())
        blocks.append("\n".join(lines))

    ending = ["* marks a difference"] * bool(differing)
    for agreement in agreements:
        prefix = f"{_line(agreement.source)} against {_line(observations[0].source)}: " * (len(agreements) > 1)
        ending.append(f"{prefix}values {agreement.values.detail}; gradients {agreement.gradients.detail}")
    for note in dict.fromkeys(note for observation in observations for note in observation.notes):
        about = ", ".join(_line(observation.source) for observation in observations if note in observation.notes)
        ending.append(f"note: {about}: {printable(note)}" if len(observations) > 1 else f"note: {printable(note)}")
    return "\n\n".join(blocks + ["\n".join(ending)] * bool(ending))


def _line(source: str) -> str:
    return printable(" ".join(source.split()))


def _width(column: dict[str, list[str]]) -> int:
    return max(len(line) for lines in column.values() for line in lines)


def _fitting(columns: list[dict[str, list[str]]], width: int) -> list[list[dict[str, list[str]]]]:
    """The columns in groups that fit the width."""
    groups = [[columns[0]]]
    for column in columns[1:]:
        if sum(_width(member) + 3 for member in (*groups[-1], column)) > width:
            groups.append([])
        groups[-1].append(column)
    return groups


def _cells(observation: Observation) -> dict[str, list[str]]:
    layout, base = observation.layout, printable(observation.base or "")
    relation = {"same": f"same object as {base}", "view": f"view of {base}", "copy": "copy"}[observation.relation]
    no_backward = "none" if observation.requires_grad else "none (no requires_grad)"
    return {
        "": [_line(observation.source)],
        "relation": [relation],
        "result": [observation.result],
        "layout": [f"strides {layout.strides}, offset {layout.offset}", ", ".join(traits(layout))] if layout else [],
        "allocated": [counted(observation.bytes_allocated, "byte")],
        "modifies": _folded([printable(name) for name in observation.modifies]),
        "grad_fn": [observation.grad_fn or "none"],
        "forward": _folded([_call(call) for call in observation.forward_calls]) or ["none"],
        "kernels": _folded([short_name(kernel) for kernel in observation.kernels or ()]),
        "backward": _folded([_call(call) for call in observation.backward_calls]) or [no_backward],
        "its kernels": _folded([short_name(kernel) for kernel in observation.backward_kernels or ()]),
    }


def _call(call: Operator) -> str:
    flags = f" ({', '.join(call.flags)})" if call.flags else ""
    return f"{call.name.removeprefix('aten.').removesuffix('.default')}{flags}{f' {WAITS}' * call.synchronizes}"


def _folded(lines: list[str]) -> list[str]:
    runs = [(line, len(list(run))) for line, run in itertools.groupby(lines)]
    folded = [line if times == 1 else f"{line} x{times}" for line, times in runs]
    return folded if len(folded) <= MOST_LINES else [*folded[:MOST_LINES], f"and {len(folded) - MOST_LINES} more"]
