"""The options, printing and report files that every command with findings shares."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from collections.abc import Collection, Sequence
from typing import TextIO

from tensorsan.errors import EXIT_FINDINGS, UsageError
from tensorsan.finding import Finding, Report, merge, merge_unchecked
from tensorsan.report import text
from tensorsan.report.files import Destination
from tensorsan.report.formats import FORMATS, destinations, write_reports
from tensorsan.suppressions import Suppressions

INPUT_ARGUMENTS = ("files", "paths", "program", "module", "suppress")


def add_output_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str] = ("json", "sarif", "html"), suppress: bool = True
) -> None:
    group = parser.add_argument_group("reports", "FILE may contain {host}, {pid} and {rank}; - is standard output.")
    for name in formats:
        group.add_argument(f"--{name}", metavar="FILE", help=f"also write {FORMATS[name]}")
    if suppress:
        group.add_argument(
            "--suppress", metavar="FILE", action="append", default=[], help="drop the findings that a TOML file lists"
        )


def _inputs(args: argparse.Namespace) -> set[str]:
    """Every word of the command that may name a file to read, also among the program's own arguments."""
    words = [word for name in INPUT_ARGUMENTS for word in getattr(args, name, None) or ()]
    values = [word.partition("=")[2] for word in words]
    return {*words, *values, *["/dev/stdin"] * hasattr(args, "program")} - {""}


class Output:
    """Made before the work starts, so that a bad path or suppression file raises `UsageError` at once."""

    def __init__(self, args: argparse.Namespace, project: str = os.curdir) -> None:
        names = {name: getattr(args, name, None) for name in FORMATS}
        json_kind = "selftest" if getattr(args, "command", None) == "selftest" else "json"
        self.destinations: dict[str, Destination] = destinations(names, _inputs(args), json_kind)
        self.suppressions = Suppressions.load(args.suppress, project) if hasattr(args, "suppress") else Suppressions()

    def keeps(self, finding: Finding) -> bool:
        return not self.suppressions.matches(finding)

    def show(self, finding: Finding, stream: TextIO) -> None:
        """Prints one finding now. Pass its identity to `finish` in `already_shown`."""
        stream = self.text_stream(stream)
        write(stream, text.render_finding(finding, text.wants_colour(stream)) + "\n")

    def text_stream(self, stream: TextIO) -> TextIO:
        """Text gives way to a report that goes to standard output."""
        taken = any(destination.descriptor == 1 for destination in self.destinations.values())
        return sys.stderr if taken and stream is sys.stdout else stream

    def finish(
        self, report: Report, stream: TextIO, already_shown: Collection[tuple[object, ...]] = (), ending: str = ""
    ) -> int:
        """Applies the suppressions, prints the rest and the summary, writes the files, and returns 66 or 0."""
        kept: list[Finding] = []
        dropped: list[Finding] = []
        for finding in report.findings:
            (kept if self.keeps(finding) else dropped).append(finding)
        unchecked = merge_unchecked(report.unchecked)
        suppressed = report.suppressed + len(merge(dropped))
        report = dataclasses.replace(report, findings=kept, unchecked=unchecked, suppressed=suppressed)
        if report.failed and ending:
            ending += f" (exit code {EXIT_FINDINGS})"
        try:
            write_reports(report, self.destinations)  # First, because a terminal can block or go away.
        except UsageError:
            self._print(report, stream, already_shown, "")
            raise
        self._print(report, stream, already_shown, ending)
        return EXIT_FINDINGS if report.failed else 0

    def _print(
        self, report: Report, stream: TextIO, already_shown: Collection[tuple[object, ...]], ending: str
    ) -> None:
        stream = self.text_stream(stream)
        colour = text.wants_colour(stream)
        parts = [text.render_finding(f, colour) + "\n" for f in report.findings if f.identity not in already_shown]
        parts += [
            text.render_repeats(f, colour) for f in report.findings if f.identity in already_shown and f.count > 1
        ]
        parts += [text.render_note(f"{entry} matched nothing", colour) for entry in self.suppressions.unused()]
        write(stream, "".join(parts) + text.render_summary(report, colour, ending))


def write(stream: TextIO | None, message: str) -> None:
    """Prints in whatever encoding the stream has. A reader that left, such as `head`, changes no exit code."""
    if stream is None:  # Python was started with it closed.
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(message.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python flushes once more at exit, and would complain there.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
