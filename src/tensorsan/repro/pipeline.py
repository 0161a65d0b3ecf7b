"""The whole of `tensorsan repro`: record, reduce, describe, write."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile

from tensorsan.console import Progress, printable, short_path, write
from tensorsan.report import text
from tensorsan.repro import plans, readme
from tensorsan.repro.aim import Aim
from tensorsan.repro.code import unknowns
from tensorsan.repro.destination import Destination
from tensorsan.repro.oracle import Oracle
from tensorsan.repro.record import Recording, Request, record
from tensorsan.repro.reducer import NoScript, NotReproduced, Reducer, code_lines

MAX_OTHERS = 10


def reproduce(request: Request, where: Destination, seconds: float, anonymous: bool, progress: Progress) -> None:
    """Raises NoScript if it writes none."""
    recording = record(request)
    if recording.fault is None:
        raise NoScript(_why_no_finding(recording, request.aim))
    write(progress.stream, text.render_finding(recording.fault.finding, text.wants_colour(progress.stream)) + "\n")
    try:
        _write_script(request, recording, where, seconds, anonymous, progress)
    except NotReproduced:
        lines = _lines_with_lost_values(recording)
        if not lines:
            raise NoScript(_why_not_reproduced(recording)) from None
        progress.say("running the program once more: the fault may need values that were too large to keep")
        again = record(request, lines)
        if again.fault is None or again.fault.finding.identity != recording.fault.finding.identity:
            raise NoScript("the second run did not have the same finding") from None
        try:
            _write_script(request, again, where, seconds, anonymous, progress)
        except NotReproduced:
            raise NoScript(_why_not_reproduced(again)) from None


def _write_script(
    request: Request, recording: Recording, where: Destination, seconds: float, anonymous: bool, progress: Progress
) -> None:
    assert recording.fault
    where.inputs += {step.site[0] for step in recording.tape.steps if step.site}
    wanted = recording.fault.counts
    with (
        tempfile.TemporaryDirectory(prefix="tensorsan-") as folder,
        contextlib.closing(Oracle(recording.tape.python, os.path.realpath(folder), wanted, request.options)) as oracle,
    ):
        result = Reducer(recording.tape, recording.fault, oracle, progress, anonymous).reduce(seconds)
        progress.status("running the script without tensorsan")
        try:
            outcome = readme.plain_outcome(*oracle.plain(result.script), anonymous)
        except KeyboardInterrupt:
            outcome = "That run was interrupted."
        python = subprocess.run([oracle.python, "-V"], capture_output=True, text=True, check=False).stdout.strip()
        where.write(result.script.text, readme.render(result, outcome, python, oracle, anonymous))

    if result.ending:
        progress.say(f"shrinking stopped early: {result.ending}")
    size = f"{code_lines(result.script)} lines, {oracle.runs} scripts tried"
    progress.say(f"wrote {where.script} ({size}) and {where.readme}; a fresh run of it has the same finding")
    if kept := list(dict.fromkeys(result.script.private + (result.names + result.kept if anonymous else []))):
        lead = "the fault needs these, so they had to stay" if anonymous else "the script needs"
        progress.say("\n  - ".join([f"{lead}:", *kept]))
    if anonymous:
        rest = "apart from those, " if kept else ""
        progress.say(f"{rest}only dtypes, sizes, offsets and small options in it come from the project")


def _why_no_finding(recording: Recording, aim: Aim) -> str:
    if not recording.was_watched:
        return "the command started no Python process that could be watched"
    status = recording.status
    ending = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    if not recording.others:
        return f"the program {ending} and had no finding"
    lines = [f"the program {ending} and had no {aim if aim.is_chosen else 'error or warning that counts'}. It had:"]
    for other in recording.others[:MAX_OTHERS]:
        place = f" at {printable(short_path(other.culprit.file))}:{other.culprit.line}" if other.culprit else ""
        hint = ", which `--kind` or `--line` selects" * (other.severity == "note" and not aim.is_chosen)
        is_suppressed = any(entry.matches(other) for entry in aim.suppressions)
        lines.append(f"{other.severity}[{other.kind}]{place}{', suppressed' if is_suppressed else hint}")
    return "\n  - ".join(lines)


def _lines_with_lost_values(recording: Recording) -> set[int]:
    assert recording.fault
    steps = plans.suspects(recording.tape, recording.fault)[:1]
    told = {(step.frame.file, step.frame.line) for step in recording.fault.finding.story}
    steps += {step.site: step for step in recording.tape.steps if step.site in told}.values()
    is_lost = lambda tensor: not tensor.snapshot.exact and tensor.storage_bytes > 1 << 16  # noqa: E731
    return {step.site[1] for step in steps if step.site and any(map(is_lost, step.inputs))}


def _why_not_reproduced(recording: Recording) -> str:
    assert recording.fault
    steps = plans.suspects(recording.tape, recording.fault)
    if not steps:
        return "the process ended without a record of its calls"
    if missing := unknowns(steps[0].code):
        return f"the call of {steps[0].name} needs what a script cannot make again: {', '.join(dict.fromkeys(missing))}"
    return (
        "no script made from the recorded calls had the same finding; "
        "the fault may depend on files, threads, other processes or native state from earlier calls"
    )
