"""The text that goes beside the script, ready to paste into a bug report."""

from __future__ import annotations

import platform
import re
import signal

import tensorsan
from tensorsan.report import text
from tensorsan.repro.oracle import SCRIPT_NAME, Oracle
from tensorsan.repro.reducer import Result


def _code_block(content: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{content.rstrip()}\n{fence}"


def plain_outcome(status: int | None, errors: str, anonymous: bool) -> str:
    if status is None:
        return "It does not finish."
    if status == 0:
        return "It exits with 0 and shows no error: the fault is silent."
    if status < 0:
        return f"It is killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})."
    last = next((line for line in reversed(errors.splitlines()) if re.match(r"[\w.]+(Error|Exception)\b", line)), "")
    last = last.partition(":")[0] if anonymous else last
    return f"It exits with {status}" + (f":\n\n{_code_block(last, 'text')}" if last else ".")


def render(result: Result, outcome: str, python: str, oracle: Oracle, anonymous: bool) -> str:
    finding, script = result.fault.finding, result.script
    # The rest of a finding may name the source files of a private library.
    shown = f"{finding.severity}[{finding.kind}]: {finding.message}" if anonymous else text.render_finding(finding)
    shown = re.sub(rf"\S*{re.escape(oracle.path)}", SCRIPT_NAME, shown)
    shown = re.sub(r"(?m)^more: tensorsan help .*\n?", "", shown)
    versions = [*script.versions, python, f"{platform.system()} on {platform.machine()}"]
    versions.append(f"tensorsan {tensorsan.__version__}")
    flags = "".join(f"{flag} " for flag in oracle.options.flags())
    needs = "It needs a library or code that is in no package. " if script.private else ""
    parts = [
        f"# {script.text.partition(chr(10))[0].strip(chr(34))}",
        f"## Script\n\n{needs}Save this as `{SCRIPT_NAME}`.\n\n{_code_block(script.text, 'python')}",
        f"## Finding\n\n`tensorsan run {flags}{SCRIPT_NAME}` reports:\n\n{_code_block(shown, 'text')}",
        f"## Without tensorsan\n\n`python {SCRIPT_NAME}` was run once. {outcome}",
        "## Versions\n\n" + "\n".join(f"- {version}" for version in versions),
    ]
    return "\n\n".join(parts) + "\n"
