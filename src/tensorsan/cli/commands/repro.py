"""Write a small standalone script that has one of a program's findings.

The program runs under watch until its first error or warning that is not suppressed, or until the finding that
--kind and --line choose. DIR then gets repro.py, and a README.md for a bug report.
Options after the script's name are the script's.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys

from tensorsan.cli.arguments import add_program_arguments
from tensorsan.console import Progress
from tensorsan.errors import EXIT_FAILED
from tensorsan.kinds import KINDS
from tensorsan.options import USER_OPTIONS, Options
from tensorsan.report.saved import load_accepted
from tensorsan.runner.requirements import require_core
from tensorsan.spelling import unknown
from tensorsan.suppressions import choices

EXAMPLE = "tensorsan repro -o bug --anonymize train.py --epochs 3"
DEFAULT_SECONDS = 180
LOG_SECONDS = 10  # Between lines of progress, where there is no terminal.
MODES = ("light", "exact", "nan", "leaks", "compare_eager", "steps")
ACCEPTING = ("ignore", "baseline")
# The kinds that are looked for only in one mode.
MODE_OF = {"non-finite": "nan", "memory-leak": "leaks", "compiled-mismatch": "compare_eager"}


def _seconds(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


def _place(text: str) -> tuple[str, int]:
    file, _, line = text.rpartition(":")
    if not (line.isascii() and line.isdecimal() and int(line)):
        raise argparse.ArgumentTypeError(f"expected a line number, or FILE:LINE, not {text!r}")
    return os.path.abspath(file) if file.startswith(("./", "../")) else file and os.path.normpath(file), int(line)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -o DIR [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder for repro.py and README.md")
    parser.add_argument(
        "--anonymize",
        action="store_true",
        help="leave out the project's names, paths, strings and values, and list any that had to stay",
    )
    parser.add_argument(
        "--time",
        type=_seconds,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help="how long shrinking may take (default: %(default)s)",
    )
    modes = parser.add_argument_group("modes", "As for `run`. [tool.tensorsan] in pyproject.toml can set them.")
    for name in MODES:
        USER_OPTIONS[name].declare(modes.add_argument)
    modes.add_argument(
        "--compiled",
        action="store_true",
        help="keep torch.compile on, for a fault in a compiled graph; --compare-eager implies it",
    )
    group = parser.add_argument_group("choosing the finding", "A note can be chosen too.")
    group.add_argument("--kind", default="", metavar="KIND", help="one of this kind, such as use-after-free")
    group.add_argument("--line", type=_place, default=("", 0), metavar="[FILE:]LINE", help="one that blames this line")
    group.add_argument(
        "--suppress", metavar="FILE", action="append", default=[], help="pass over the findings that a TOML file lists"
    )
    for name in ACCEPTING:
        USER_OPTIONS[name].declare(group.add_argument)
    add_program_arguments(parser)


def _inputs(command: list[str]) -> list[str]:
    """Whatever files its words may name: by themselves, as `--option=FILE`, or as a module."""
    modules = [word.replace(".", os.sep) + ".py" for flag, word in itertools.pairwise(command) if flag == "-m"]
    return [*command, *(word.partition("=")[2] for word in command), *modules]


def run(args: argparse.Namespace) -> int:
    require_core()
    from tensorsan.repro import aim, destination, pipeline, record, reducer
    from tensorsan.runner.command import program_command

    command = program_command(args.program, args.module)
    if args.kind and args.kind not in KINDS:
        raise unknown("--kind", "kind", args.kind, list(KINDS))
    file, line = args.line
    given = vars(args) | ({MODE_OF[args.kind]: True} if args.kind in MODE_OF else {})
    chosen = choices.override(choices.from_project(), given, lambda option: f"--{option.flag}")
    wanted = aim.Aim(args.kind, file, line, load_accepted(chosen, args.suppress))
    # The project's other options, such as its baseline, have no place in a script's README.
    modes = Options(**{name: getattr(chosen, name) for name in MODES})
    request = record.Request(command, wanted, modes, compiled=args.compiled or bool(given["compare_eager"]))
    where, shown = destination.Destination(args.output, _inputs(command)), Progress(sys.stderr, LOG_SECONDS)
    try:
        pipeline.reproduce(request, where, args.time, args.anonymize, shown)
    except reducer.NoScript as reason:
        shown.say(f"no script was written: {reason}")
    except KeyboardInterrupt:
        shown.say("no script was written: it was interrupted before one was verified")
    else:
        return 0
    return EXIT_FAILED
