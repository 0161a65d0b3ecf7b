"""The report of a pytest run."""

from __future__ import annotations

import argparse

from tensorsan.report import output
from tensorsan.report.formats import FORMATS, destinations
from tensorsan.suppressions import Suppressions


def Output(args: argparse.Namespace, project: str) -> output.Output:
    chosen = destinations({name: getattr(args, name, None) for name in FORMATS}, [*args.paths, *args.suppress])
    return output.Output(chosen, Suppressions.load(args.suppress, project))
