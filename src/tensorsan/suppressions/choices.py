"""Checks the options that a user has given, and puts them over those of `[tool.tensorsan]`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from tensorsan.console import short_path
from tensorsan.errors import UsageError
from tensorsan.finding import SEVERITIES
from tensorsan.kinds import KINDS
from tensorsan.lint.rules import Rule
from tensorsan.options import USER_OPTIONS, Options, UserOption, step_window
from tensorsan.spelling import unknown
from tensorsan.suppressions.settings import project_settings

RULES = [rule.title for rule in Rule]
_NEED_FULL_CHECKS = ("steps", "nan", "leaks")


def from_project(folder: str = os.curdir) -> Options:
    """The options in the pyproject.toml of the project that `folder` is in. Raises `UsageError`."""
    path, table = project_settings(folder)
    given = {key.replace("-", "_"): value for key, value in table.items()}
    return override(Options(), given, lambda option: f"{short_path(path)}: {option.flag}", os.path.dirname(path))


def override(
    base: Options, given: Mapping[str, object], spell: Callable[[UserOption], str], folder: str = ""
) -> Options:
    """`given` is by the options' names, and None is not given. `spell` names an option in a `UsageError`."""
    chosen = {
        name: _checked(option, given[name], spell(option), folder)
        for name, option in USER_OPTIONS.items()
        if given.get(name) is not None
    }
    if needy := next(filter(chosen.get, _NEED_FULL_CHECKS), None):
        if chosen.get("light"):
            raise UsageError(f"{spell(USER_OPTIONS[needy])} needs more than the light checks, so leave out 'light'")
        chosen["light"] = False
    elif chosen.get("light"):
        chosen |= dict.fromkeys(_NEED_FULL_CHECKS, False)
    if "ignore" in chosen:  # As suppressions do, these add up.
        chosen["ignore"] = ",".join(filter(None, [base.ignore, str(chosen["ignore"])]))
    return base.with_choices(chosen)


def _checked(option: UserOption, value: object, where: str, folder: str) -> object:
    if not option.metavar:
        if value not in (True, False):
            raise UsageError(f"{where} should be true or false, not {value!r:.80}")
        return value
    if option.name == "steps":
        return _steps(value, where)
    if option.name == "ignore":
        return _kinds(value, where)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or "\0" in value:
        raise UsageError(f"{where} should be a string, not {value!r:.80}")
    if option.name == "fail_on" and value not in SEVERITIES:
        raise unknown(where, "severity", value, list(SEVERITIES))
    return value and os.path.join(folder, value) if option.name == "baseline" else value


def _steps(value: object, where: str) -> str:
    text = value
    if isinstance(value, range) and value.step == 1:
        text = f"{value.start}:{value.stop}"
    elif isinstance(value, (list, tuple)) and len(value) == 2:
        text = ":".join("" if end is None else repr(end) for end in value)
    if text == "":
        return ""
    if not isinstance(text, str) or not (window := step_window(text)):
        raise UsageError(f"{where} should be two numbers of steps, as in 100:105, 100: or :5, not {value!r:.80}")
    if window[0] >= window[1]:
        raise UsageError(f"{where}: {text} has no step in it; {window[0]}:{window[0] + 1} has one")
    return text


def _kinds(value: object, where: str) -> str:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, (list, tuple, set, frozenset)) or not all(isinstance(word, str) for word in words):
        raise UsageError(f"{where} should be a list of kinds, not {value!r:.80}")
    names = [name.strip() for word in words for name in word.split(",")]
    for name in names:
        if name not in RULES and not any(fnmatchcase(kind, name) for kind in KINDS):
            raise unknown(where, "kind", name, list(KINDS))
    return ",".join(names)
