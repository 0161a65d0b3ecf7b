"""Find pointer and lost-write mistakes in Python, notebook, C++ and CUDA source.

It runs nothing and needs no torch. To silence one finding, put `# tensorsan: ignore[KIND]`
(or `// tensorsan: ignore[KIND]`) on its line or alone on the line above.
"""

from __future__ import annotations

import argparse
import gc
import sys

from tensorsan.cli.arguments import add_output_arguments, open_output
from tensorsan.grammar import counted

EXAMPLE = "tensorsan lint src/ csrc/ analysis.ipynb"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file, or a folder to search")
    parser.add_argument(
        "--exclude", metavar="GLOB", action="append", default=[], help="skip files and folders with this name or path"
    )
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tensorsan.lint.files import lint

    output = open_output(args, args.paths)
    # Syntax trees are many small objects, and the collector would search each again and again.
    gc.set_threshold(200_000)
    report, checked = lint(args.paths, args.exclude)
    return output.finish(output.suppressions.apply(report), sys.stdout, ending=f"checked {counted(checked, 'file')}")
