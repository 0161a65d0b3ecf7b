"""Starts watching a pytest process, and registers the plugin's parts.

Each process that runs tests has a log of its own, so whatever appears in it belongs to the running test. The logs are
files in one folder, where the main process can still read them after a crash.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import pytest

from tensorsan import logfile
from tensorsan.console import printable
from tensorsan.errors import UsageError
from tensorsan.events import Enabled
from tensorsan.options import USER_OPTIONS, OnError, Options
from tensorsan.pytest_plugin import restart
from tensorsan.pytest_plugin.arguments import own_command
from tensorsan.pytest_plugin.journal import Journal
from tensorsan.pytest_plugin.summary import FOLDER_VARIABLE, Summary
from tensorsan.report.formats import FORMATS
from tensorsan.report.output import Output
from tensorsan.report.saved import load_accepted
from tensorsan.runner import exit_command
from tensorsan.runner.requirements import require_core
from tensorsan.suppressions import Suppressions, choices
from tensorsan.wire import append_event

# The first is for a whole program, and the log has what the other two accept.
_NOT_INHERITED = {"light", "ignore", "baseline"}


def set_up(config: pytest.Config, given: dict[str, Any]) -> None:
    main_folder = os.environ.pop(FOLDER_VARIABLE, None)  # Only pytest-xdist's workers have it.
    earlier_folder = os.environ.pop(restart.FOLDER_VARIABLE, None)
    try:
        require_core()
        from tensorsan.watch import start

        has_own_log = not start.is_watching()  # Otherwise this is below `tensorsan run`.
        output = _output(config, given, Options() if has_own_log else start.chosen(), writes_reports=not main_folder)
    except UsageError as error:
        raise pytest.UsageError(f"tensorsan: {printable(str(error))}") from None
    from tensorsan.pytest_plugin.watcher import Watcher
    from tensorsan.session import reaction

    folder = main_folder or earlier_folder or tempfile.mkdtemp(prefix="tensorsan-")
    if not main_folder:
        atexit.register(_remove, folder, os.getpid())

    if has_own_log:
        name = os.environ["PYTEST_XDIST_WORKER"] if main_folder else f"main-{len(os.listdir(folder))}"
        log = os.path.join(folder, f"{name}.log")
        open(log, "ab").close()
        logfile.pin(log)
    else:
        log = start.log_path()
        append_event(log, Enabled())  # A failed test is no reason to end the others.
        above, own_accepted = Suppressions.published(log), output.suppressions
        known = own_accepted.baseline.known or above.baseline.known
        output.suppressions = Suppressions(own_accepted.entries + above.entries, known)
    chosen = output.options.replace(suppressing=output.suppressions.publish(log))
    watcher = Watcher(log, output, chosen, has_own_log)

    if not main_folder:
        summary = Summary(output, folder, log)
        journal = Journal(config, folder, summary)
        if earlier_folder:
            journal.recover()
        config.pluginmanager.register(summary, "tensorsan-summary")
        config.pluginmanager.register(journal, "tensorsan-journal")
        _restart_after_crash(config, folder)
    config.pluginmanager.register(watcher, "tensorsan-watcher")
    # Outside a test there is nobody to raise to.
    own = start.chosen().replace(**{option.field: getattr(chosen, option.field) for option in USER_OPTIONS.values()})
    start.start(log, own.replace(on_error=OnError.SKIP, unbudgeted=True, off=False), reaction.on_recorded)
    reaction.current().suppressions = output.suppressions
    reaction.current().with_terminal = lambda: _without_capture(config)
    if not main_folder:
        reaction.current().before_quitting = journal.note_quitting


@contextlib.contextmanager
def _without_capture(config: pytest.Config) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        if capture := config.pluginmanager.getplugin("capturemanager"):
            capture.suspend(in_=True)
            cleanup.callback(capture.resume)
        yield


def _output(config: pytest.Config, given: dict[str, Any], above: Options, writes_reports: bool) -> Output:
    """`above` are the options of a `run`. They stand between the project's and those that are given here."""
    suppression_files = given["tensorsan_suppress"]
    test_paths = [path.partition("::")[0] for path in given.get("file_or_dir") or ()]
    report_files = {name: given[f"tensorsan_{name}"] for name in FORMATS} if writes_reports else {}
    named, root = {name: given.get(f"tensorsan_{name}") for name in USER_OPTIONS}, str(config.rootpath)
    here = str(config.invocation_params.dir)  # A test may change the working folder.
    options = choices.from_project(root)
    modes = {name: vars(above)[name] for name in USER_OPTIONS.keys() & vars(above).keys() - _NOT_INHERITED}
    for layer in (modes, named):
        options = choices.override(options, layer, lambda option: f"--tensorsan-{option.flag}", here)
    suppressions = load_accepted(options, suppression_files, root)
    return Output.open(report_files, [*test_paths, *suppression_files], suppressions, options)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _restart_after_crash(config: pytest.Config, folder: str) -> None:
    from tensorsan.watch import control

    if "PYTEST_XDIST_WORKER" in os.environ and sys.orig_argv[-2:-1] == ["-c"]:
        return  # A worker on another machine. pytest-xdist replaces it.
    arguments = list(config.invocation_params.args)
    # Another program that calls pytest.main() must not run a second time.
    command = own_command(arguments) or [sys.executable, "-m", "pytest", *arguments]
    control.set_stop_command(restart.prepare(folder, command), "exec")
    plain = exit_command.command()
    config.add_cleanup(lambda: control.set_stop_command(plain, "run"))
