"""Works out what to start from the words after `tensorsan run`'s own options."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from tensorsan import options
from tensorsan.errors import UsageError

START_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def program_command(words: Sequence[str], module: Sequence[str] | None) -> list[str]:
    python = [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]
    if module is not None:
        if not module:
            raise UsageError("-m needs the name of a module")
        _check_module(module[0])
        return [*python, "-m", *module, *words]
    if not words or list(words) == ["--"]:
        raise UsageError("nothing to run: give a script, `-m MODULE`, or `-- COMMAND`")
    if words[0] != "--":
        _check_script(words[0])
        return [*python, *words]
    if shutil.which(words[1]):
        return list(words[1:])
    if words[1].endswith(".py"):
        _check_script(words[1])
        return [*python, "--", *words[1:]]
    if os.path.exists(words[1]):
        raise UsageError(f"{words[1]!r} is not executable")
    raise UsageError(f"command not found: {words[1]!r}")


def _check_script(path: str) -> None:
    if path == "-":
        return
    if not os.path.exists(path):
        hint = f"; to run a command, write `tensorsan run -- {path} ...`" if shutil.which(path) else ""
        raise UsageError(f"no such script: {path!r}{hint}")
    if os.path.isdir(path) and not os.path.exists(os.path.join(path, "__main__.py")):
        raise UsageError(f"{path!r} is a folder with no __main__.py")
    if not os.access(path, os.R_OK):
        raise UsageError(f"cannot read {path!r}: permission denied")


def _check_module(name: str) -> None:
    """Only the top-level name: finding a submodule would run its package's code."""
    import importlib.util

    top = name.partition(".")[0]
    sys.path.insert(0, os.getcwd())
    try:
        if not top or (top not in sys.modules and importlib.util.find_spec(top) is None):
            raise UsageError(f"no such module: {name!r}")
    finally:
        del sys.path[0]


def program_environment(log: str, chosen: options.Options) -> dict[str, str]:
    inherited = os.environ.get("PYTHONPATH", "")
    search_path = [START_FOLDER] * (inherited.split(os.pathsep)[0] != START_FOLDER) + [inherited] * bool(inherited)
    ours = {options.ENVIRONMENT_VARIABLE: options.encode(log, chosen), "PYTHONPATH": os.pathsep.join(search_path)}
    return {**os.environ, **ours}
