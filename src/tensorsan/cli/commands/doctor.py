"""Find native libraries that clash, or were built for another torch or GPU.

All the paths are judged together, as if they were installed side by side. Nothing in them is loaded or run.
"""

from __future__ import annotations

import argparse
import contextlib
import sys

from tensorsan.cli.arguments import add_output_arguments, open_output
from tensorsan.console import Progress, printable, write
from tensorsan.errors import UsageError
from tensorsan.grammar import counted

EXAMPLE = "tensorsan doctor .venv open3d-0.13.0-cp38-cp38-manylinux2014_x86_64.whl --gpu sm_86"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="an environment, folder, wheel or library (default: this environment)"
    )
    parser.add_argument(
        "--gpu",
        metavar="ARCH",
        action="append",
        default=[],
        help="check for this GPU, such as sm_86 or 8.6; may be repeated (default: the GPUs in this machine)",
    )
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tensorsan.libraries import doctor, gpus
    from tensorsan.libraries.scan import scan

    wanted = _parse_gpus(args.gpu)
    output = open_output(args, args.paths)
    with contextlib.closing(Progress(sys.stderr)) as progress:
        libraries, unreadable = scan(
            args.paths, lambda done, total, name: progress.status(f"reading {done + 1}/{total}: {name}")
        )
        progress.status("comparing the libraries")
        wanted = wanted or gpus.present()
        report = doctor.examine(libraries, wanted)
        rows = doctor.overview(libraries)
    report.unchecked[:0] = unreadable + [problem for library in libraries for problem in library.problems]

    if not rows and not args.paths:
        rows = [("torch", [f"not installed in {sys.prefix}; to judge another environment, give its path"])]
    if rows:
        write(output.text_stream(sys.stdout), _table(rows) + "\n")
    packages = counted(len({library.package for library in libraries} - {None}), "package")
    ending = f"read {len(libraries):,} native {'library' if len(libraries) == 1 else 'libraries'}"
    ending += f" from {packages}" if any(library.package for library in libraries) else ""
    ending += f", for {', '.join(f'sm_{gpu}' for gpu in wanted)}" if wanted else ""
    return output.finish(report, sys.stdout, ending=ending)


def _table(rows: list[tuple[str, list[str]]]) -> str:
    width = max(len(printable(name)) for name, _ in rows)
    cells = [("" if index else name, line) for name, lines in rows for index, line in enumerate(lines)]
    return "".join(f"{printable(name):{width}}  {printable(line)}\n" for name, line in cells)


def _parse_gpus(values: list[str]) -> list[int]:
    from tensorsan.libraries.fatbin import parse_gpu

    found = []
    for text in (part for value in values for part in value.replace(";", ",").split(",")):
        if (gpu := parse_gpu(text)) is None:
            raise UsageError(
                f"--gpu {text!r} is not an architecture such as sm_86 or 8.6; "
                "`nvidia-smi --query-gpu=compute_cap --format=csv` shows yours"
            )
        found.append(gpu)
    return list(dict.fromkeys(found))
