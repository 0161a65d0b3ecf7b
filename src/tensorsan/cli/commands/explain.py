"""Show what each expression does: view or copy, layout, operators forward and backward.

Each expression really runs, once. Several go side by side, and their values and gradients are compared with the
first's. Give a tensor requires_grad=True to see the backward.
"""

from __future__ import annotations

import argparse
import json
import sys

from tensorsan.console import write
from tensorsan.report.destination import Destination

EXAMPLE = (
    'tensorsan explain "a[b]" "a.index_select(0, b)" \\\n'
    '      --given "a = torch.randn(5, 3, requires_grad=True); b = torch.tensor([0, 2, 2])"'
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expressions", metavar="EXPR", nargs="+", help="an expression, or an assignment like a[b] = 0")
    parser.add_argument(
        "--given",
        metavar="CODE",
        action="append",
        default=[],
        help="Python that defines the variables; torch is imported and seeded",
    )
    parser.add_argument("--json", metavar="FILE", help="also write the results as JSON; - is standard output")


def run(args: argparse.Namespace) -> int:
    from tensorsan.explainer.from_text import explain_text

    destination = None if args.json is None else Destination(args.json, "explain")
    explanation = explain_text(args.expressions, args.given)
    if destination:
        destination.write(json.dumps(explanation.to_dict(), indent=2) + "\n")
    write(sys.stderr if destination and destination.descriptor == 1 else sys.stdout, f"{explanation}\n")
    return 0
