"""The report as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import hashlib

import jinja2

import tensorsan
from tensorsan.console import printable
from tensorsan.finding import Report
from tensorsan.report import comparison, excerpt, manual, wording
from tensorsan.report.diagram import diagram
from tensorsan.report.filters import INNER_ROLES, filters


def _visible(value: object) -> object:
    """Jinja escapes markup; this spells out control characters and direction marks too."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def render_html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tensorsan.report"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, marked_line=excerpt.marked_line, diagram=diagram, comparison=comparison)
    offered = filters(report.findings)
    style = environment.get_template("report.css").render(filters=offered)
    return environment.get_template("report.html").render(
        report=report,
        manual=manual,
        filters=offered,
        inner_roles=INNER_ROLES,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        version=tensorsan.__version__,
    )
