"""Merge saved reports, such as one per machine, and print or convert them.

Repeats of one kind at one place become one finding, with their count and ranks.
"""

from __future__ import annotations

import argparse
import sys

from tensorsan.cli.arguments import add_output_arguments, open_output
from tensorsan.report.saved import read_saved

EXAMPLE = "tensorsan report reports/*.json --html report.html"


class _Files(argparse.Action):
    def __call__(self, parser: object, namespace: argparse.Namespace, values: object, option: object = None) -> None:
        namespace.files, namespace.json_is_first = values, namespace.json is not None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", action=_Files, metavar="FILE.json", help="a report that --json wrote, or a folder of them"
    )
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    output = open_output(args, args.files)
    output.suppressions.baseline.reads_source = False  # The files may have changed since, or be another machine's.
    report = read_saved(args.files, output.destinations.values(), args.json_is_first)
    return output.finish(output.suppressions.apply(report), sys.stdout)
