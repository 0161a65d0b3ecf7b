"""Starts watching a pytest process, and registers the plugin's parts.

Each process that runs tests has a log of its own, so whatever appears in it belongs to the running test. The logs are
files in one folder, where the main process can still read them after a crash.
"""

from __future__ import annotations

import argparse
import atexit
import os
import shutil
import sys
import tempfile
from typing import Any

import pytest

from tensorsan import logfile, session
from tensorsan.cli.commands.run import require_core
from tensorsan.cli.output import Output
from tensorsan.errors import UsageError
from tensorsan.pytest_plugin import restart
from tensorsan.pytest_plugin.arguments import own_command
from tensorsan.pytest_plugin.journal import Journal
from tensorsan.pytest_plugin.summary import FOLDER_VARIABLE, Summary
from tensorsan.report.formats import FORMATS
from tensorsan.runner import last_words


def set_up(config: pytest.Config, given: dict[str, Any], modes: set[str]) -> None:
    main_folder = os.environ.pop(FOLDER_VARIABLE, None)  # Only pytest-xdist's workers have it.
    earlier_folder = os.environ.pop(restart.FOLDER_VARIABLE, None)
    names = ["suppress"] if main_folder else ["suppress", *FORMATS]
    try:
        require_core()
        arguments = argparse.Namespace(**{name: given[f"tensorsan_{name}"] for name in names})
        arguments.paths = [path.partition("::")[0] for path in given.get("file_or_dir") or ()]
        output = Output(arguments, str(config.rootpath))
    except UsageError as error:
        raise pytest.UsageError(f"tensorsan: {error}") from None
    from tensorsan.pytest_plugin.watcher import Watcher
    from tensorsan.watch import start
    from tensorsan.watch.replay import schedule

    schedule.lift_budget()
    folder = main_folder or earlier_folder or tempfile.mkdtemp(prefix="tensorsan-")
    if not main_folder:
        atexit.register(_remove, folder, os.getpid())

    has_own_log = not start.is_watching()  # Otherwise this is below `tensorsan run`.
    if has_own_log:
        name = os.environ["PYTEST_XDIST_WORKER"] if main_folder else f"main-{len(os.listdir(folder))}"
        log = os.path.join(folder, f"{name}.log")
        open(log, "ab").close()
        logfile.pin(log)
        start.start(log)
    child_modes = modes | output.suppressions.publish(start.log_path())
    watcher = Watcher(session.current(), output.suppressions, child_modes, has_own_log)

    if not main_folder:
        summary = Summary(output, folder, start.log_path())
        journal = Journal(config, folder, summary)
        if earlier_folder:
            journal.recover()
        config.pluginmanager.register(summary, "tensorsan-summary")
        config.pluginmanager.register(journal, "tensorsan-journal")
        _restart_after_crash(config, folder)
    config.pluginmanager.register(watcher, "tensorsan-watcher")
    start.configure("light" in modes, "exact" in modes, "ask")
    start.watch_imports()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _restart_after_crash(config: pytest.Config, folder: str) -> None:
    from tensorsan.watch import start

    if "PYTEST_XDIST_WORKER" in os.environ and sys.orig_argv[-2:-1] == ["-c"]:
        return  # A worker on another machine. pytest-xdist replaces it.
    arguments = list(config.invocation_params.args)
    # Another program that calls pytest.main() must not run a second time.
    command = own_command(arguments) or [sys.executable, "-m", "pytest", *arguments]
    start.set_last_words(restart.prepare(folder, command), (os.dup(0), os.dup(1), os.dup(2)))
    plain = last_words.command()
    config.add_cleanup(lambda: start.set_last_words(plain))
