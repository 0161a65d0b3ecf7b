"""Print the page of a kind of finding, of a lint rule, or of the manual.

Without a topic, list them.
"""

from __future__ import annotations

import argparse
import shutil
import sys

from tensorsan.console import write
from tensorsan.kinds import KINDS
from tensorsan.lint.rules import Rule
from tensorsan.options import USER_OPTIONS
from tensorsan.report import manual
from tensorsan.spelling import unknown

EXAMPLE = "tensorsan help use-after-free"
_NARROWEST, _WIDEST = 40, 100
_PAGE_OF_OPTION = {option.flag: "run" for option in USER_OPTIONS.values()}
_PAGE_OF_OPTION |= dict.fromkeys(["ignore", "baseline", "suppress"], "suppressions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topic", metavar="TOPIC", nargs="?", help="a kind, a lint rule, a page, a command, or an option's name"
    )


def _index() -> str:
    rules = {rule.title: rule.kind for rule in Rule}
    others = {name: page for name, page in manual.pages().items() if name not in KINDS and name not in rules}
    tables = {
        "Kind | Meaning": {name: kind.meaning for name, kind in KINDS.items()},
        "Lint rule | Its kind": rules,
        "Page | Title": {name: manual.title(page) for name, page in others.items()},
    }
    lines = [f"`{manual.command('TOPIC')}` prints one of these pages. `tensorsan --help` lists the commands."]
    for heading, rows in tables.items():
        lines += ["", heading, "--- | ---", *map(" | ".join, rows.items())]
    return "\n".join(lines)


def run(args: argparse.Namespace) -> int:
    from tensorsan.report.manual_text import render_page

    pages = manual.pages()
    if args.topic is None:
        markdown = _index()
    elif args.topic in pages:
        markdown = manual.markdown(pages[args.topic])
    elif args.topic in args.commands:
        write(sys.stdout, args.commands[args.topic].format_help())
        return 0
    elif args.topic in _PAGE_OF_OPTION:
        markdown = manual.markdown(pages[_PAGE_OF_OPTION[args.topic]])
    else:
        raise unknown("help", "topic", args.topic, list({**KINDS, **pages, **args.commands}))
    write(sys.stdout, render_page(markdown, max(_NARROWEST, min(shutil.get_terminal_size().columns, _WIDEST))))
    return 0
