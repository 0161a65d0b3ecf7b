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
from tensorsan.runner.requirements import require_core
from tensorsan.spelling import unknown
from tensorsan.suppressions import Suppressions

EXAMPLE = "tensorsan repro -o bug --anonymize train.py --epochs 3"
DEFAULT_SECONDS = 180
LOG_SECONDS = 10  # Between lines of progress, where there is no terminal.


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
    parser.add_argument("--exact", action="store_true", help=USER_OPTIONS["exact"].help)
    parser.add_argument("--nan", action="store_true", help="look for a non-finite value too")
    parser.add_argument("--leaks", action="store_true", help="look for a memory-leak too")
    parser.add_argument(
        "--compiled", action="store_true", help="keep torch.compile on, for a fault in a compiled graph"
    )
    parser.add_argument(
        "--compare-eager", action="store_true", help="look for a compiled-mismatch too; implies --compiled"
    )
    group = parser.add_argument_group("choosing the finding", "A note can be chosen too.")
    group.add_argument("--kind", default="", metavar="KIND", help="one of this kind, such as use-after-free")
    group.add_argument("--line", type=_place, default=("", 0), metavar="[FILE:]LINE", help="one that blames this line")
    group.add_argument(
        "--suppress", metavar="FILE", action="append", default=[], help="pass over the findings that a TOML file lists"
    )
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
    wanted = aim.Aim(args.kind, file, line, tuple(Suppressions.load(args.suppress).entries))
    options = Options(exact=args.exact, compare_eager=args.compare_eager, nan=args.nan, leaks=args.leaks)
    request = record.Request(command, wanted, options, compiled=args.compiled or args.compare_eager)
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
