"""Findings as text for a terminal."""

from __future__ import annotations

from tensorsan.finding import Finding


def render_finding(finding: Finding, colour: bool = False) -> str:
    place = f"\n  --> {finding.culprit.file}:{finding.culprit.line}" if finding.culprit else ""
    return f"{finding.severity}[{finding.kind}]: {finding.message}{place}\n"
