"""What becomes of a report: what is dropped, printed and written, and the exit code."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import TextIO

from tensorsan.console import say, write
from tensorsan.errors import EXIT_FINDINGS, UsageError
from tensorsan.files import is_same_file
from tensorsan.finding import Finding, Report, merge_unchecked
from tensorsan.options import Options
from tensorsan.report import text, watched
from tensorsan.report.destination import Destination
from tensorsan.report.formats import destinations, write_reports
from tensorsan.report.saved import NEW_BASELINE, reports_in
from tensorsan.suppressions import Suppressions, neighbours
from tensorsan.suppressions.baseline import reaches


@dataclasses.dataclass
class Output:
    """Made before the work starts, so that a bad path or suppression file is refused at once."""

    destinations: Mapping[str, Destination]  # By format.
    suppressions: Suppressions
    options: Options = dataclasses.field(default_factory=Options)

    @classmethod
    def open(
        cls, names: Mapping[str, str | None], inputs: Collection[str], suppressions: Suppressions, options: Options
    ) -> Output:
        """`names` are the files to write, by format. Raises `UsageError` if one would replace an input."""
        chosen = destinations(names, inputs)
        for destination in chosen.values() if options.baseline else ():
            if any(is_same_file(destination.path, path) for path in reports_in(options.baseline)):
                raise destination.refuse(f"it is the baseline, and would lose its findings; {NEW_BASELINE}")
        return cls(chosen, suppressions, options)

    def fails(self, finding: Finding) -> bool:
        """By its severity alone."""
        return reaches(finding.severity, self.options.fail_on)

    def keeps(self, finding: Finding) -> bool:
        return not self.suppressions.matches(finding)

    def show(self, finding: Finding, stream: TextIO) -> None:
        """Prints one finding now. Pass its identity to `finish` in `already_shown`."""
        stream = self.text_stream(stream)
        write(stream, text.render_finding(finding, text.wants_colour(stream)) + "\n")

    def say_what_was_watched(self, logs: Iterable[str], stream: TextIO) -> None:
        if self.options.verbose:
            say(self.text_stream(stream), f"watched {watched.describe(logs)}")

    def text_stream(self, stream: TextIO) -> TextIO:
        """Text gives way to a report that goes to standard output."""
        taken = any(destination.descriptor == 1 for destination in self.destinations.values())
        return sys.stderr if taken and stream is sys.stdout else stream

    def finish(
        self, report: Report, stream: TextIO, already_shown: Collection[tuple[object, ...]] = (), ending: str = ""
    ) -> int:
        """Applies the suppressions, prints the rest and the summary, writes the files, and returns 66 or 0."""
        report = dataclasses.replace(self.suppressions.drop(report), unchecked=merge_unchecked(report.unchecked))
        if "json" in self.destinations and self.suppressions.baseline.reads_source:
            report.findings = list(map(neighbours.add_to, report.findings))
        failed = any(map(self.fails, report.findings))
        if failed and not report.failed:
            ending = "; ".join(filter(None, [ending, "notes fail too"]))
        if failed and ending:
            ending += f" (exit code {EXIT_FINDINGS})"
        elif report.failed and not failed:
            ending = "; ".join(filter(None, [ending, "only errors fail"]))
        try:
            write_reports(report, self.destinations)  # First, because a terminal can block or go away.
        except UsageError:
            self._print(report, stream, already_shown, "")
            raise
        self._print(report, stream, already_shown, ending)
        return EXIT_FINDINGS if failed else 0

    def _print(
        self, report: Report, stream: TextIO, already_shown: Collection[tuple[object, ...]], ending: str
    ) -> None:
        stream = self.text_stream(stream)
        colour = text.wants_colour(stream)
        new = [finding for finding in report.findings if finding.identity not in already_shown]
        repeated = [finding for finding in report.findings if finding.identity in already_shown and finding.count > 1]
        parts = [text.render_finding(finding, colour) + "\n" for finding in new]
        parts += [text.render_repeats(finding, colour) for finding in repeated]
        parts += [text.render_note(f"{entry} matched nothing", colour) for entry in self.suppressions.unused()]
        if self.options.verbose and (gone := self.suppressions.baseline.count_unused()):
            parts.append(text.render_note(f"{gone:,} of the baseline's findings did not occur", colour))
        write(stream, "".join(parts) + text.render_summary(report, colour, ending))
