"""The command that the core runs to print a process's findings when no `tensorsan run` will. It runs `exit_report`.

Every watched process loads this module as it starts, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys


def command() -> list[str]:
    # A Jupyter kernel's standard error is a pipe that one of its own threads reads, and that may never run again.
    server = getattr(sys.stderr, "_original_stdstream_copy", None)
    # This interpreter may only have borrowed tensorsan, and the working folder may have a json.py.
    packages = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    code = (
        f"import sys; sys.path = [{packages!a}, *filter(None, sys.path)]; import tensorsan; del sys.path[0]; "
        "from tensorsan.runner.exit_report import main; main(*sys.argv[1:])"
    )
    return [sys.executable or "", "-c", code, f"/proc/{os.getpid()}/fd/{server}" if server else ""]
