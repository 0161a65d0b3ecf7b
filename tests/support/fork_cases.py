"""usage: python -m support.fork_cases FILE FOLDER faulty|correct NAME...

Imports a file of cases once, and runs each named case in a forked child. Leaves in FOLDER how each of them ended.
"""

import atexit
import dataclasses
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

import tensorsan

CASE_SECONDS = 180
IS_UNDER_RUN = "TENSORSAN_RUN" in os.environ


def in_child(function, *arguments):
    """The child's pid and exit code. It ends as Python would, but does not take torch apart, which is slow."""
    child = os.fork()
    if child:
        return child, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = 0
    try:
        function(*arguments)
    except SystemExit as request:
        code = request.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def run_case(function, fixed, stem):
    signal.alarm(CASE_SECONDS)
    output = os.open(f"{stem}.output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    try:
        result = function(fixed) if function.__code__.co_argcount else function()
    except tensorsan.Found as found:
        return save_findings(found.findings, stem)
    if result is not None:
        Path(f"{stem}.result").write_text(str(result.tolist() if hasattr(result, "tolist") else result))
    if not IS_UNDER_RUN:
        save_findings(tensorsan.findings(), stem)


def save_findings(findings, stem):
    """Those of enable() and check(), which reach no report."""
    Path(f"{stem}.findings").write_text(json.dumps([dataclasses.asdict(finding) for finding in findings]))


def main(path, folder, variant, *names):
    if IS_UNDER_RUN and len(names) > 1:
        # `run` ends a program soon after an error has stopped one of its children, unless a part of it handles errors.
        in_child(tensorsan.enable)
    sys.path.insert(0, os.path.dirname(path))
    module = importlib.import_module(Path(path).stem)
    sys.stdout.flush()
    ends = {name: in_child(run_case, getattr(module, name), variant == "correct", Path(folder, name)) for name in names}
    Path(folder, "ends.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
