"""The arguments that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tensorsan.options import USER_OPTIONS
from tensorsan.report.formats import FORMATS
from tensorsan.report.output import Output
from tensorsan.report.saved import load_accepted
from tensorsan.suppressions import choices


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, or `--` and a command, with its arguments")


def add_output_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str] = tuple(FORMATS), suppress: bool = True
) -> None:
    group = parser.add_argument_group("reports", "FILE may contain {host}, {pid} and {rank}; - is standard output.")
    for name in formats:
        group.add_argument(f"--{name}", metavar="FILE", help=f"also write {FORMATS[name]}")
    if suppress:
        group = parser.add_argument_group("which findings count")
        group.add_argument(
            "--suppress", metavar="FILE", action="append", default=[], help="drop the findings that a TOML file lists"
        )
        for option in USER_OPTIONS.values():
            if option.judges:
                option.declare(group.add_argument)


def open_output(args: argparse.Namespace, words: Sequence[str], is_live: bool = False) -> Output:
    """No report may replace a file that one of `words` names, by itself or as `--option=FILE`. Raises `UsageError`.

    Findings that are not live have had their ignore comments applied.
    """
    options = choices.override(choices.from_project(), vars(args), lambda option: f"--{option.flag}")
    words = [*words, *args.suppress]
    inputs = {*words, *(word.partition("=")[2] for word in words)} - {""}
    names = {name: getattr(args, name) for name in FORMATS}
    output = Output.open(names, inputs, load_accepted(options, args.suppress), options)
    output.suppressions.reads_comments = is_live
    return output
