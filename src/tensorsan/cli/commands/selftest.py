"""Plant bugs of many kinds on each device here, and show which are caught.

A bug is caught when `tensorsan run` names its kind and line, and says nothing about its fixed twin.
On a GPU, out-of-bounds-read is tried with --exact. Some correct programs are run too.
The exit code is 1 if any bug was not caught, or any correct program was not left alone.
"""

from __future__ import annotations

import argparse
import sys

import tensorsan
from tensorsan.cli.arguments import add_output_arguments
from tensorsan.console import printable, write
from tensorsan.errors import EXIT_FAILED, UsageError
from tensorsan.report.formats import destinations
from tensorsan.report.output import Output
from tensorsan.runner.requirements import require_core
from tensorsan.suppressions import Suppressions

EXAMPLE = "tensorsan selftest --json selftest.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", action="append", help="try only this device, such as cpu or cuda:0; may be repeated"
    )
    add_output_arguments(parser, formats=("json",), suppress=False)


def run(args: argparse.Namespace) -> int:
    require_core()
    import json
    from dataclasses import asdict

    from tensorsan.finding import Unchecked
    from tensorsan.report.json_format import to_data
    from tensorsan.selftest import judging

    output = Output(destinations({"json": args.json}, (), json_kind="selftest"), Suppressions())
    stream = output.text_stream(sys.stdout)

    def say(line: str = "") -> None:
        write(stream, printable(line) + "\n")

    machine = judging.describe_machine()
    devices = list(dict.fromkeys("cuda:0" if name == "cuda" else name for name in args.device or machine.devices))
    if unknown := [device for device in devices if device not in machine.devices]:
        raise UsageError(f"there is no device {unknown[0]!r} here, only {', '.join(machine.devices)}")
    versions = {"tensorsan": tensorsan.__version__, **machine.versions}
    say(", ".join(f"{name} {version}" for name, version in versions.items()))

    results: list[judging.Result] = []
    correct: list[judging.Result] = []
    unchecked: dict[Unchecked, None] = {}
    for device in devices:
        say()
        say(f"{device} ({machine.devices[device]})")
        of_bugs, of_correct, gaps = judging.try_device(device)
        width = max(21, *(len(result.kind) for result in of_bugs))
        for result in of_bugs + of_correct:
            verdict = result.verdict.upper() if result.failed else result.verdict
            say(f"  {result.kind:<{width}} {verdict}" + (f": {result.detail}" if result.detail else ""))
        results += of_bugs
        correct += of_correct
        unchecked |= dict.fromkeys(gaps)

    planted = [result for result in results if result.verdict != "skipped"]
    caught = sum(not result.failed for result in planted)
    tried = [result for result in correct if result.verdict != "skipped"]
    left_alone = sum(not result.failed for result in tried)
    say()
    for gap in unchecked:
        say(f"unchecked: {gap}")
    say(f"tensorsan: {left_alone} of {len(tried)} correct programs were left alone")
    say(f"tensorsan: {caught} of {len(planted)} planted bugs were caught")
    if destination := output.destinations.get("json"):
        data = {
            "schema": 1,
            "versions": versions,
            "devices": {device: machine.devices[device] for device in devices},
            "results": [asdict(result) for result in results],
            "correct": [asdict(result) for result in correct],
            "unchecked": to_data(list(unchecked)),
        }
        destination.write(json.dumps(data, indent=2) + "\n")
    return 0 if caught == len(planted) and left_alone == len(tried) else EXIT_FAILED
