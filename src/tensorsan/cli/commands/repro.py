"""Write a small standalone script that has a program's first finding.

The program runs under watch until that finding. DIR then gets repro.py, and a README.md for a bug report.
Options after the script's name are the script's.
"""

from __future__ import annotations

import argparse
import sys

from tensorsan.cli.commands.run import add_program_arguments, require_core
from tensorsan.errors import EXIT_FAILED

EXAMPLE = "tensorsan repro -o bug --anonymize train.py --epochs 3"
DEFAULT_SECONDS = 180


def _seconds(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -o DIR [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder for repro.py and README.md")
    parser.add_argument(
        "--anonymize",
        action="store_true",
        help="leave out the project's names, paths, strings and floating-point values, and list any that had to stay",
    )
    parser.add_argument(
        "--time",
        type=_seconds,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help="how long shrinking may take (default: %(default)s)",
    )
    add_program_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require_core()
    from tensorsan.repro import destination, pipeline, progress, reducer
    from tensorsan.runner.command import program_command

    command = program_command(args.program, args.module)
    where, shown = destination.Destination(args.output), progress.Progress(sys.stderr)
    try:
        pipeline.reproduce(command, where, args.time, args.anonymize, shown)
    except reducer.NoScript as reason:
        shown.say(f"no script was written: {reason}")
    except KeyboardInterrupt:
        shown.say("no script was written: it was interrupted before one was verified")
    else:
        return 0
    return EXIT_FAILED
