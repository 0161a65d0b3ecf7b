"""usage: fork_each.py FOLDER JOB...   where a job is a JSON list: a script and its arguments.

Runs each job in a child of its own, and prints a JSON line for each. Forking saves importing torch every time.
"""

import atexit
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import torch  # noqa: F401


def run(script):
    """Ends as Python would, but without taking torch apart, which costs more than most jobs."""
    code = 0
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as request:
        code = request.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


folder, *jobs = sys.argv[1:]
for job in map(json.loads, jobs):
    streams = {1: Path(folder, "stdout"), 2: Path(folder, "stderr")}
    child = os.fork()
    if not child:
        for descriptor, path in streams.items():
            os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
        sys.argv, sys.path[0] = job, os.path.dirname(job[0])
        run(job[0])
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    outcome = {"pid": child, "code": code, "stdout": streams[1].read_text(), "stderr": streams[2].read_text()}
    print(json.dumps(outcome), flush=True)
