"""Lays out a page of the manual for a terminal. Code keeps its lines, so that it can be copied."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_GUTTER = "  "
_NARROWEST_COLUMN = 16
_GLUE = "\0"  # Stands for a space at which no line may break.


def render_page(markdown: str, width: int) -> str:
    tree = SyntaxTreeNode(MarkdownIt("commonmark", {"html": False}).enable("table").parse(markdown))
    return "".join(f"{line.replace(_GLUE, ' ').rstrip()}\n" for line in _blocks(tree.children, width))


def _blocks(nodes: Iterable[SyntaxTreeNode], width: int) -> list[str]:
    return [line for node in nodes for line in ["", *_block(node, width)]][1:]


def _block(node: SyntaxTreeNode, width: int) -> list[str]:
    if node.type == "heading":
        title = _wrap(_inline(node).replace("`", ""), width)
        return [*title, ("=" if node.tag == "h1" else "-") * max(map(len, title))]
    if node.type in ("fence", "code_block"):
        return [f"    {line}" for line in node.content.splitlines()]
    if node.type in ("bullet_list", "ordered_list"):
        lines = []
        for item in node.children:
            marker = f"{item.info}{item.markup} "
            lines += _hanging(marker, _blocks(item.children, width - len(marker)))
        return lines
    if node.type == "table":
        return _table([[_inline(cell) for cell in row.children] for row in node.walk() if row.type == "tr"], width)
    return _wrap(_inline(node), width)


def _inline(node: SyntaxTreeNode) -> str:
    if node.type == "code_inline":
        return f"`{node.content.replace(' ', _GLUE)}`"
    if node.type in ("softbreak", "hardbreak"):
        return " "
    text = "".join(map(_inline, node.children)) if node.children else node.content
    return f"{text} ({node.attrs['href']})" if node.type == "link" and node.attrs["href"] != text else text


def _wrap(text: str, width: int) -> list[str]:
    words = [word if len(word) <= width else word.replace(_GLUE, " ") for word in text.split()]
    return textwrap.wrap(" ".join(words), max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


def _hanging(first: str, lines: list[str]) -> list[str]:
    return [(" " * len(first) if number else first) + line for number, line in enumerate(lines)]


def _table(rows: list[list[str]], width: int) -> list[str]:
    """Columns where they fit, and otherwise a paragraph for each row."""
    if not (widths := _column_widths(rows, width)):
        lines = []
        for row in rows[1:]:
            fields = [f"{heading}: {cell}" if heading else cell for heading, cell in zip(rows[0], row, strict=True)]
            lines += ["", *(line for field in fields for line in _hanging_field(field, width))]
        return lines[1:]
    cells = [[_wrap(cell, room) for cell, room in zip(row, widths, strict=True)] for row in rows]
    is_tall = any(len(cell) > 1 for row in cells[1:] for cell in row)
    cells[1:1] = [[["-" * room] for room in widths]]
    lines = []
    for number, wrapped in enumerate(cells):
        lines += [""] * (is_tall and number > 2)
        for at in range(max(map(len, wrapped))):
            parts = ("".join(cell[at : at + 1]).ljust(room) for cell, room in zip(wrapped, widths, strict=True))
            lines.append(_GUTTER.join(parts))
    return lines


def _hanging_field(field: str, width: int) -> list[str]:
    first, *rest = _wrap(field, width - len(_GUTTER))
    return [first, *(_GUTTER + line for line in rest)]


def _column_widths(rows: list[list[str]], width: int) -> list[int] | None:
    """Takes from the widest column until the table fits. No word is cut."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    words = [" ".join(column).replace(_GLUE, " ").split() for column in columns]
    least = [max([_NARROWEST_COLUMN, *map(len, each)]) for each in words]
    while sum(widths) + len(_GUTTER) * (len(widths) - 1) > width:
        if not (loose := [at for at, room in enumerate(widths) if room > least[at]]):
            return None
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths
