"""Run an unchanged program and name the line that misuses tensor memory.

Every Python process below it is watched. Options after the script's name are the script's.
[tool.tensorsan] in pyproject.toml can set the options, and --no-NAME turns one of its switches off.
"""

from __future__ import annotations

import argparse
import sys

from tensorsan.cli.arguments import add_output_arguments, add_program_arguments, open_output
from tensorsan.events import Debugged
from tensorsan.finding import Finding
from tensorsan.options import USER_OPTIONS, OnError
from tensorsan.runner.requirements import require_core

EXAMPLE = "tensorsan run --json report.json train.py --epochs 3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"
    for option in USER_OPTIONS.values():
        if not option.judges:
            option.declare(parser.add_argument)
    add_output_arguments(parser)
    add_program_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require_core()
    from tensorsan.runner import command, process, stopping, supervise

    words = command.program_command(args.program, args.module)
    output = open_output(args, [*args.program, *(args.module or ()), "/dev/stdin"], is_live=True)
    options = output.options
    shown: dict[tuple[object, ...], Finding] = {}

    def on_finding(finding: Finding) -> bool:
        counts = output.keeps(finding)
        # Under the debugger, each process prints its findings itself, ahead of the prompt.
        if counts and not options.pdb and (finding.identity not in shown or finding.outranks(shown[finding.identity])):
            output.show(finding, sys.stderr)
            shown[finding.identity] = finding
        return counts and options.on_error == OnError.STOP

    stop = stopping.AfterError(on_finding, options.pdb)
    outcome = supervise.supervise(words, options, stop, suppressions=output.suppressions)
    report = output.suppressions.apply(outcome.report)
    ending = "the program was stopped" if outcome.stopped else ""
    if outcome.stopped and not any(finding.severity == "error" for finding in report.findings):
        ending = "the program could not go on after a suppressed error"
    done = {f.identity for f in report.findings if f.identity in shown and not f.outranks(shown[f.identity])}
    debugged = {event.finding for event in outcome.diagnosis.events.values() if isinstance(event, Debugged)}
    done |= {finding.identity for finding in report.findings if stopping.debugged_as(finding) in debugged}
    output.say_what_was_watched([outcome.diagnosis.path], sys.stderr)
    code = output.finish(report, sys.stderr, done, ending)
    if not code and outcome.status < 0:
        process.die_by(-outcome.status)
    return code or outcome.status
