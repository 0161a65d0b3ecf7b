"""The report as SARIF 2.1.0, shaped for GitHub's code scanning."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tensorsan
from tensorsan.console import printable, short_path
from tensorsan.finding import Finding, Frame, NativeFrame, Report
from tensorsan.kinds import KINDS
from tensorsan.report import manual, wording

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"


def render_sarif(report: Report) -> str:
    kinds = list(dict.fromkeys(finding.kind for finding in report.findings))
    notifications = [{"level": "note", "message": _message(f"unchecked: {item}")} for item in report.unchecked]
    run = {
        "tool": {"driver": {"name": "tensorsan", "version": tensorsan.__version__, "rules": list(map(_rule, kinds))}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_result(finding, kinds.index(finding.kind)) for finding in report.findings],
        "properties": {"suppressed": report.suppressed},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(*lines: str) -> dict[str, str]:
    # In SARIF, "[text](target)" is a link. float32[4] is not, and stays readable.
    text = "\n".join(printable(line).replace("](", "\\](") for line in lines)
    return {"text": text.replace("{", "{{").replace("}", "}}")}  # A single brace would start a placeholder.


def _rule(kind: str) -> dict[str, Any]:
    meaning = KINDS[kind].meaning if kind in KINDS else kind
    return {
        "id": kind,
        "name": kind.title().replace("-", ""),
        "shortDescription": {"text": meaning},
        "fullDescription": {"text": f"{meaning}."},
        "help": {"text": f"{meaning}. For more, run `{manual.command(kind)}`."} | _page(kind),
        "defaultConfiguration": {"level": KINDS[kind].severity if kind in KINDS else "warning"},
    }


def _page(kind: str) -> dict[str, str]:
    """GitHub shows it beside each alert."""
    page = manual.pages().get(kind)
    return {"markdown": manual.markdown(page)} if page else {}


def _artifact(path: str) -> dict[str, str]:
    """Relative to the working folder for a file below it, also by way of a link; otherwise absolute."""
    relative = short_path(os.path.normpath(path))
    if os.path.isabs(relative) and os.path.exists(path):
        resolved = short_path(os.path.realpath(path))
        relative = relative if os.path.isabs(resolved) else resolved
    try:
        raw = os.fsencode(Path(relative).as_posix())
    except UnicodeEncodeError:
        raw = printable(relative).encode()
    if os.path.isabs(relative):
        return {"uri": "file:///" + quote(raw, safe="/:").lstrip("/")}
    return {"uri": quote(raw), "uriBaseId": _ROOT}


def _location(frame: Frame, label: str | None = None) -> dict[str, Any]:
    region = {"startLine": max(frame.line, 1)}
    if frame.column is not None and frame.column >= 0:
        region["startColumn"] = frame.column + 1
        end_line = frame.end_line or frame.line
        if frame.end_column is not None and (end_line, frame.end_column) > (frame.line, frame.column):
            region |= {"endLine": max(end_line, 1), "endColumn": max(frame.end_column, 0) + 1}
    location: dict[str, Any] = {"physicalLocation": {"artifactLocation": _artifact(frame.file), "region": region}}
    if frame.function:
        location["logicalLocations"] = [{"name": printable(frame.function), "kind": "function"}]
    if label:
        location["message"] = _message(label)
    return location


def _nearest_place(finding: Finding) -> Frame:
    """For a finding with no culprit. GitHub refuses a whole file if one result has no location."""
    if finding.libraries:
        return Frame(finding.libraries[0], 1)
    if finding.story:
        return finding.story[-1].frame
    native = finding.native or NativeFrame()
    return Frame(native.file or native.library or os.curdir, native.line or 1)


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    lines = [wording.headline(finding), *(f"{heading}: {text}" for heading, text in wording.facts(finding))]
    lines += [f"note: {note}" for note in finding.notes] + [f"help: {finding.help}"] * bool(finding.help)
    lines.append(f"more: {manual.command(manual.topic(finding))}")
    result: dict[str, Any] = {
        "ruleId": finding.kind,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(*"\n".join(lines).split("\n")),
        "occurrenceCount": finding.count,
    }
    related = [_location(step.frame, step.label or step.role) for step in finding.story]
    if finding.culprit:
        result["locations"] = [_location(finding.culprit, finding.label)]
        if finding.callers:
            frames = [finding.culprit, *finding.callers]
            result["stacks"] = [{"frames": [{"location": _location(frame)} for frame in frames]}]
    else:
        result["locations"] = [_location(_nearest_place(finding))]
    related += [_location(Frame(library, 1), "a library involved") for library in finding.libraries]
    if related:
        result["relatedLocations"] = [{"id": number, **location} for number, location in enumerate(related, 1)]
    if finding.rule:
        result["properties"] = {"rule": finding.rule}
    return result
