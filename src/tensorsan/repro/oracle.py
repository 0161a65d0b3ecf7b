"""Runs scripts, each in a process of its own and away from the project, and says what they find."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import json
import os
import resource
import signal
import subprocess
import time

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.log import Log, read_log
from tensorsan.options import ENVIRONMENT_VARIABLE, OnError, Options, encode
from tensorsan.repro.fault import Fault, Wanted, first_fault, first_of_any_kind
from tensorsan.repro.render import Script
from tensorsan.runner.command import START_FOLDER

SCRIPT_NAME = "repro.py"
# For one script: at first, and at least once it is known how long a good one takes.
FIRST_SECONDS = 60
LEAST_SECONDS = 10


def _holds_packages(folder: str) -> bool:
    signs = ("*.dist-info", "torch/__init__.py")
    return os.path.isabs(folder) and any(glob.glob(sign, root_dir=folder) for sign in signs)


def _no_core_dump() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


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

    def _environment(self, log: Log | None, on_error: OnError = OnError.STOP) -> dict[str, str]:
        """The project's own folders are left off the search path."""
        environment = {k: v for k, v in os.environ.items() if k not in (ENVIRONMENT_VARIABLE, "PYTHONPATH")}
        search_path = list(filter(_holds_packages, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        if log:
            environment[ENVIRONMENT_VARIABLE] = encode(log.path, self.options.replace(on_error=on_error))
            search_path.insert(0, START_FOLDER)
        return {**environment, "PYTHONPATH": os.pathsep.join(search_path)}

    def _prepare(self, script: Script) -> None:
        with open(self.path, "w", encoding="utf-8") as file:
            file.write(script.text)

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
            self._server = subprocess.Popen(
                [self.python, "-m", "tensorsan.repro.capture.fork_server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self.folder,
                env=self._environment(self._log, OnError.GO_ON),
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
            log = Log()
            self.runs += 1
            self._run(script, log)
            self._verified[script.text] = first_of_any_kind(Diagnosis(log.path), self.wanted, is_final=True)
        return self._verified[script.text]

    def plain(self, script: Script) -> tuple[int | None, str]:
        """Without tensorsan: the exit status, or None if it does not end, and its standard error."""
        return self._run(script, None)

    def _run(self, script: Script, log: Log | None) -> tuple[int | None, str]:
        self._prepare(script)
        with subprocess.Popen(
            [self.python, SCRIPT_NAME],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env=self._environment(log),
            start_new_session=True,
            preexec_fn=_no_core_dump,
        ) as process:
            try:
                errors = process.communicate(timeout=FIRST_SECONDS + self.seconds)[1]
            except subprocess.TimeoutExpired:
                return None, ""
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, errors.decode(errors="replace")
