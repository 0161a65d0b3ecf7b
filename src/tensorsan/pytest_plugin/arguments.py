"""Keeps pytest from taking the file after one of our options for a test path.

pytest looks for its settings before it knows any plugin's options, and starts from each word that names an existing
file. So the second run of `--tensorsan-json /tmp/report.json` would look in /tmp.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from tensorsan.console import say
from tensorsan.report.formats import FORMATS

FILE_OPTIONS = {f"--tensorsan-{name}" for name in ("suppress", "baseline", *FORMATS)}


def own_command(arguments: Sequence[str]) -> list[str] | None:
    """The command that started this process, or None if another program is calling `pytest.main()`."""
    launcher = sys.argv[0].removesuffix(f"{os.sep}__main__.py")
    is_pytest = os.path.basename(launcher) in ("pytest", "py.test") and sys.argv[1:] == list(arguments)
    return [sys.executable, *sys.orig_argv[1:]] if is_pytest else None


def join_misleading_files(config: pytest.Config) -> None:
    """Starts pytest anew with `OPTION=FILE`. Nothing of the project's has run yet."""
    given, here = list(map(str, config.invocation_params.args)), config.invocation_params.dir
    added = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    joined, joined_added = _join(given, here), _join(added, here)
    if not (changed := [word for word in joined + joined_added if word not in given + added]):
        return
    if command := own_command(given):
        sys.stdout.flush()
        variables = os.environ | ({"PYTEST_ADDOPTS": shlex.join(joined_added)} if added else {})
        os.execve(command[0], [*command[: len(command) - len(given)], *joined], variables)
    say(sys.stderr, f"pytest may have looked for its settings beside that file; write {changed[0]}")


def _join(words: Sequence[str], here: Path) -> list[str]:
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in FILE_OPTIONS and os.path.exists(word) and not _is_below(word, here):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _is_below(path: str, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(folder)
