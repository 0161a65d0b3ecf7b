"""Runs scripts, each in a process of its own and away from the project, and says what they find."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tensorsan.log import Log, read_log
from tensorsan.options import ENVIRONMENT_VARIABLE, OnError, Options
from tensorsan.repro.fault import Fault, Wanted, first_fault, first_of_any_kind
from tensorsan.repro.render import Script
from tensorsan.runner.command import START_FOLDER, program_environment
from tensorsan.runner.process import Detached
from tensorsan.runner.stopping import StopCondition
from tensorsan.runner.supervise import supervise

SCRIPT_NAME = "repro.py"
# For one script: at first, and at least once it is known how long a good one takes.
FIRST_SECONDS = 60
LEAST_SECONDS = 10
NO_WORKERS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # Each fork would start a pool of its own.


def _holds_packages(folder: str) -> bool:
    signs = ("*.dist-info", "torch/__init__.py")
    return os.path.isabs(folder) and any(glob.glob(sign, root_dir=folder) for sign in signs)


def _search_path(*first: str) -> dict[str, str]:
    """The project's own folders are left off it."""
    packages = filter(_holds_packages, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {"PYTHONPATH": os.pathsep.join([*first, *packages])}


class Oracle:
    def __init__(self, python: str, folder: str, wanted: Wanted, options: Options) -> None:
        self.python, self.folder, self.wanted, self.options = python, folder, wanted, options
        self.path = os.path.join(folder, SCRIPT_NAME)
        self.seconds = FIRST_SECONDS
        self.runs = 0
        self._log = Log()
        self._server: subprocess.Popen[str] | None = None
        self._known: dict[str, Fault | None] = {}
        self._verified: dict[str, Fault | None] = {}

    def _prepare(self, script: Script) -> None:
        Path(self.path).write_text(script.text, encoding="utf-8")

    def quick(self, script: Script) -> Fault | None:
        """In a fork of a process that has imported the script's packages already."""
        if script.text not in self._known:
            self._prepare(script)
            self.runs += 1
            start, size = time.monotonic(), os.stat(self._log.path).st_size
            status = self._ask({"path": self.path, "imports": script.imports, "seconds": self.seconds})
            fault = first_fault(read_log(self._log.path, size)[0].values(), self.wanted)
            self._known[script.text] = fault and dataclasses.replace(fault, then_raises=status == "1")
            if self._known[script.text] and self.seconds == FIRST_SECONDS:
                self.seconds = LEAST_SECONDS + 3 * round(time.monotonic() - start)
        return self._known[script.text]

    def _ask(self, request: dict[str, object]) -> str:
        """The exit status."""
        if self._server is None:
            options = self.options.replace(on_error=OnError.GO_ON, skips_narrowing=True)
            self._server = subprocess.Popen(
                [self.python, "-m", "tensorsan.repro.capture.fork_server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self.folder,
                env=program_environment(self._log.path, options) | _search_path(START_FOLDER) | NO_WORKERS,
                text=True,
                start_new_session=True,  # Ctrl-C is for this process to handle.
            )
        assert self._server.stdin and self._server.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._server.stdin, flush=True)
        if not (status := self._server.stdout.readline().strip()):
            self.close()
        return status

    def close(self) -> None:
        if self._server:
            self._server.terminate()
            with contextlib.suppress(BrokenPipeError):
                self._server.communicate()
            self._server = None

    def fresh(self, script: Script) -> Fault | None:
        """As `tensorsan run` would."""
        if script.text not in self._verified:
            self._prepare(script)
            self.runs += 1
            command, stop = [self.python, SCRIPT_NAME], StopCondition(FIRST_SECONDS + self.seconds)
            variables = _search_path(START_FOLDER)
            outcome = supervise(command, self.options, stop, variables=variables, detached_in=self.folder)
            self._verified[script.text] = first_of_any_kind(outcome.diagnosis, self.wanted, is_final=True)
        return self._verified[script.text]

    def plain(self, script: Script) -> tuple[int | None, str]:
        """Without tensorsan: the exit status, or None if it does not end, and its standard error."""
        self._prepare(script)
        environment = os.environ | _search_path()
        environment.pop(ENVIRONMENT_VARIABLE, None)
        with tempfile.TemporaryFile() as errors:
            with contextlib.closing(Detached([self.python, SCRIPT_NAME], environment, self.folder, errors)) as program:
                status = program.wait(FIRST_SECONDS + self.seconds)
            errors.seek(0)
            return status, errors.read().decode(errors="replace")
