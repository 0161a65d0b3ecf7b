"""usage: fork_each.py FOLDER JOB...   where a job is a JSON list: a script and its arguments.

Runs each job in a child of its own, and prints a JSON line for each. Forking saves importing torch every time.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import torch  # noqa: F401

folder, *jobs = sys.argv[1:]
for job in map(json.loads, jobs):
    streams = {1: Path(folder, "stdout"), 2: Path(folder, "stderr")}
    child = os.fork()
    if not child:
        for descriptor, path in streams.items():
            os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
        sys.argv, sys.path[0] = job, os.path.dirname(job[0])
        runpy.run_path(job[0], run_name="__main__")
        break
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    outcome = {"pid": child, "code": code, "stdout": streams[1].read_text(), "stderr": streams[2].read_text()}
    print(json.dumps(outcome), flush=True)
