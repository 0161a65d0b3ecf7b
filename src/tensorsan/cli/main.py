"""Parses the command line, runs one command, and turns bad input into exit code 2."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

import tensorsan
from tensorsan.cli import commands
from tensorsan.console import say
from tensorsan.errors import EXIT_USAGE, UsageError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorsan",
        description="A memory sanitizer for the PyTorch that you already have installed.",
        epilog="example:\n  tensorsan run train.py --epochs 3\n  tensorsan help use-after-free",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tensorsan {tensorsan.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(names, key=lambda name: (name != "run", name)):
        command = importlib.import_module(f"{commands.__name__}.{name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog=f"example:\n  {command.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(handler=command.run)
    parser.set_defaults(commands=subparsers.choices)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # The script of `tensorsan completion` sets it.
        from tensorsan.cli.completing import complete

        complete(parser, parser.get_default("commands"))
    args = parser.parse_args(argv)
    try:
        return int(args.handler(args))
    except UsageError as error:
        say(sys.stderr, str(error))
        return EXIT_USAGE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
