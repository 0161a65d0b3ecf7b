"""Keeps pytest from taking the file after one of our options for a test path.

pytest looks for its settings before it knows any plugin's options, and starts from each word that names an existing
file. So the second run of `--tensorsan-json /tmp/report.json` would look in /tmp.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from tensorsan.report.formats import FORMATS

FILE_OPTIONS = {f"--tensorsan-{name}" for name in ("suppress", *FORMATS)}


def own_command(arguments: Sequence[str]) -> list[str] | None:
    """The command that started this process, or None if another program is calling `pytest.main()`."""
    launcher = sys.argv[0].removesuffix(f"{os.sep}__main__.py")
    is_pytest = os.path.basename(launcher) in ("pytest", "py.test") and sys.argv[1:] == list(arguments)
    return [sys.executable, *sys.orig_argv[1:]] if is_pytest else None


def join_misleading_files(config: pytest.Config) -> None:
    """Starts pytest anew with `OPTION=FILE`. Nothing of the project's has run yet."""
    given, here = config.invocation_params.args, config.invocation_params.dir
    joined: list[str] = []
    advice = ""
    for word in map(str, given):
        if joined and joined[-1] in FILE_OPTIONS and os.path.exists(word) and not _is_below(word, here):
            advice = joined[-1] = f"{joined[-1]}={word}"
        else:
            joined.append(word)
    if not advice:
        return
    if command := own_command(given):
        sys.stdout.flush()
        os.execv(command[0], [*command[: -len(given)], *joined])
    print(f"tensorsan: pytest may have looked for its settings beside that file; write {advice}", file=sys.stderr)


def _is_below(path: str, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(folder)
