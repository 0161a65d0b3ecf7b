"""A picture as HTML. Styles are inline and translucent, so that it suits any notebook, light or dark."""

from __future__ import annotations

from html import escape

from tensorsan.views.picture import OVERVIEW_TITLE, Cell, Picture, legend

_HUES = (210, 30, 140, 290, 0, 180, 60, 330)
_TABLE = "border-collapse:collapse;margin:8px 0;width:auto;table-layout:auto;font:inherit;color:inherit;border:0"
_LABEL = "padding:2px 8px;text-align:right;opacity:.7;font-weight:normal"
_CELL = "padding:2px 6px;text-align:right;min-width:1.4em;border:1px solid #8885"


def as_html(picture: Picture) -> str:
    names = dict.fromkeys(name for row in picture.rows for name, _ in row.lines)
    hues = {name: _HUES[at % len(_HUES)] for at, name in enumerate(names)}
    parts = [f"<div>{escape(caption)}</div>" for caption in picture.captions]
    if picture.overview:
        parts.append(f'<div style="margin-top:8px;opacity:.7">{escape(OVERVIEW_TITLE)}</div>')
        parts.append(_table([_label(name) + _bar(marks, hues[name]) for name, marks in picture.overview]))
    if picture.rows:
        rows = [_label("offset") + _label("") + "".join(_label(f"+{at}") for at in range(picture.columns))]
        for row in picture.rows:
            if row.after_break:
                rows.append(_label("..."))
            for at, (name, cells) in enumerate(row.lines):
                labels = _label("" if at else str(row.first)) + _label(name)
                rows.append(labels + "".join(_cell(name, cell, hues[name]) for cell in cells))
        parts += [_table(rows), f'<div style="opacity:.7;white-space:pre-wrap">{escape(legend(picture))}</div>']
    return f'<div style="font:13px monospace;margin:8px 0;overflow-x:auto">{"".join(parts)}</div>'


def _table(rows: list[str]) -> str:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return f'<table style="{_TABLE}">{body}</table>'


def _label(text: str) -> str:
    return f'<th style="{_LABEL}">{escape(text)}</th>'


def _bar(marks: str, hue: int) -> str:
    strength = {"#": 0.7, "+": 0.3}
    shares = (f'<span style="background:hsla({hue},80%,55%,{strength.get(m, 0)})">{m}</span>' for m in marks)
    return f'<td style="{_CELL};padding:0">{"".join(shares)}</td>'


def _cell(name: str, cell: Cell, hue: int) -> str:
    if cell.role == "blank":
        return "<td></td>"
    style = _CELL
    if cell.role in ("element", "repeated", "tail"):
        style += f";background:hsla({hue},80%,55%,{0.15 + 0.5 * cell.progress:.2f})"  # Deeper along the view's order.
    if cell.role == "repeated":
        style += ";font-weight:bold"
    title = "" if cell.index is None else f' title="{escape(name)}{list(cell.index)}"'
    return f'<td style="{style}"{title}>{escape(cell.text)}</td>'
