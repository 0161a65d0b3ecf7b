"""Run an unchanged program and name the line that misuses tensor memory.

Every Python process below it is watched. Options after the script's name are the script's.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys

from tensorsan import options
from tensorsan.cli.output import Output, add_output_arguments
from tensorsan.errors import UsageError
from tensorsan.finding import Finding

EXAMPLE = "tensorsan run --json report.json train.py --epochs 3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"
    for mode, effect in options.MODES.items():
        parser.add_argument(f"--{mode.replace('_', '-')}", action="store_true", help=effect)
    add_output_arguments(parser)
    add_program_arguments(parser)


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, or `--` and a command, with its arguments")


def require_core() -> None:
    if importlib.util.find_spec("tensorsan.watch._core") is None:
        raise UsageError(
            "this needs tensorsan's native core, which is built for Linux on x86-64 and aarch64, with glibc"
        )


def run(args: argparse.Namespace) -> int:
    require_core()
    from tensorsan.runner import command, process, supervise

    words = command.program_command(args.program, args.module)
    output = Output(args)
    shown: dict[tuple[object, ...], Finding] = {}

    def on_finding(finding: Finding) -> bool:
        counts = output.keeps(finding)
        if counts and (finding.identity not in shown or finding.outranks(shown[finding.identity])):
            output.show(finding, sys.stderr)
            shown[finding.identity] = finding
        return counts

    modes = {mode for mode in options.MODES if getattr(args, mode)}
    outcome = supervise.supervise(words, modes, on_finding, output.suppressions)
    report = output.suppressions.apply(outcome.report)
    ending = "the program was stopped" if outcome.stopped else ""
    if outcome.stopped and not any(finding.severity == "error" for finding in report.findings):
        ending = "the program could not go on after a suppressed error"
    done = {f.identity for f in report.findings if f.identity in shown and not f.outranks(shown[f.identity])}
    code = output.finish(report, sys.stderr, done, ending)
    if not code and outcome.status < 0:
        process.die_by(-outcome.status)
    return code or outcome.status
