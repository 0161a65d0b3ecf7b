"""Starts pytest anew in the place of one that an error has ended.

The dying process runs this file as a script, with whatever folder and environment the test left, so it imports only the
standard library.
"""

from __future__ import annotations

import json
import os
import signal
import sys

FOLDER_VARIABLE = "TENSORSAN_PYTEST_RESTARTED"


def prepare(folder: str, command: list[str]) -> list[str]:
    """Saves how pytest was started, and returns the command that starts it so again."""
    path = os.path.join(folder, "start.json")
    with open(path, "w", encoding="ascii") as file:
        json.dump([command, os.getcwd(), {**os.environ, FOLDER_VARIABLE: folder}], file)
    return [sys.executable, "-I", "-S", __file__, path]


def main(path: str) -> None:
    # Both outlast an exec.
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with open(path, encoding="ascii") as file:
        command, working_folder, environment = json.load(file)
    os.chdir(working_folder)
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    main(sys.argv[1])
