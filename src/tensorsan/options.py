"""How a process is watched. `run`, pytest, `enable()`, child processes and the core all get that from `Options`.

Every watched process loads this module as it starts, so it imports next to nothing.
Only mypy sees an enum and a dataclass.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from dataclasses import dataclass as _record
    from enum import Enum
    from typing import Any
else:
    Enum = object

    def _record(**_):
        return lambda cls: cls


ENVIRONMENT_VARIABLE = "TENSORSAN_RUN"
PYTEST_MARKER = "tensorsan_expect"


class OnError(Enum):
    """What an error that is not suppressed does to the program."""

    STOP = "stop"
    RAISE = "raise"
    GO_ON = "go on"
    SKIP = "skip"  # It goes on too, but the session sees the error, and so does not raise it once raising resumes.


class UserOption:
    """A switch, which sets its field to `value`. With a `metavar`, it takes a text and sets the field to that."""

    def __init__(self, default: object, help: str, name: str, value: object, metavar: str, in_enable: bool) -> None:
        self.default, self.help, self.name, self.value = default, help, name, value
        self.metavar, self.in_enable = metavar, in_enable

    def __set_name__(self, owner: type, field: str) -> None:
        self.field, self.name = field, self.name or field
        self.flag = self.name.replace("_", "-")
        USER_OPTIONS[self.name] = self
        setattr(owner, field, self.default)

    def for_argparse(self) -> dict[str, Any]:
        return {"metavar": self.metavar} if self.metavar else {"action": "store_true"}


USER_OPTIONS: dict[str, UserOption] = {}


def _user(
    default: object, help: str, name: str = "", value: object = True, metavar: str = "", in_enable: bool = True
) -> Any:
    return UserOption(default, help, name, value, metavar, in_enable)


@_record(frozen=True, kw_only=True, init=False)
class Options:
    """Immutable. Each field is a bool that is false by default, or a str. Users choose those marked `_user`."""

    light: bool = _user(False, "allocator checks only, with no per-operator hook; cheap enough to leave on")
    exact: bool = _user(False, "byte-exact guards everywhere; the last bits of some results may change")
    compare_eager: bool = _user(False, "also run compiled graphs in eager mode, on copies, and compare the results")
    nan: bool = _user(False, "also name the line that made a NaN or an infinity which did harm")
    leaks: bool = _user(False, "also report memory that grows because a kept graph or a small view holds it")
    pdb: bool = _user(False, "open the debugger in the culprit's frame, at an error or a warning")
    on_error: OnError = _user(
        OnError.STOP, "go on after an error wherever that is safe", "keep_going", OnError.GO_ON, in_enable=False
    )
    suppressing: bool = False  # The log holds suppressions, so an error is looked up before it stops the process.
    prints: bool = False  # The log is that of an `enable()`, so each process prints its own findings.
    unbudgeted: bool = False  # For tests: only a hang ends a function's replays.
    skips_layouts: bool = False  # For `check`, which tries other layouts itself.
    skips_narrowing: bool = False  # For the trials of `repro`, which asks only whether there is a mismatch.
    checking_gpu: bool = False  # For `check`: wide redzones, and replays of launches.
    record: str = ""  # For `repro`: the settings of repro/capture/recorder.py.

    def __init__(self, **values: object) -> None:
        if unknown := values.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option {unknown.pop()!r}")
        vars(self).update({field: value for field, value in values.items() if value != getattr(Options, field)})

    def __setattr__(self, field: str, value: object) -> None:
        raise AttributeError("options are immutable: use replace()")

    def replace(self, **changes: object) -> Options:
        return Options(**{**vars(self), **changes})

    def with_choices(self, given: Mapping[str, object], prefix: str = "") -> Options:
        """Sets every user option: to what `given` says under its name after `prefix`, or else to its default."""
        changes = {}
        for name, option in USER_OPTIONS.items():
            choice = given.get(prefix + name)
            changes[option.field] = option.default if not choice else choice if option.metavar else option.value
        return self.replace(**changes)

    def flags(self) -> list[str]:
        """The words that give `tensorsan run` these user options."""
        words = []
        for option in USER_OPTIONS.values():
            value = getattr(self, option.field)
            if option.metavar and value != option.default:
                words.append(f"--{option.flag}={value}")
            elif value == option.value:
                words.append(f"--{option.flag}")
        return words


def encode(log: str, options: Options) -> str:
    """The value of `ENVIRONMENT_VARIABLE`. It lists the fields that differ from their defaults, with texts in hex."""
    from tensorsan import logfile

    fields = [
        f"{field}={os.fsencode(value).hex()}" if isinstance(value, str) else field
        for field, value in vars(options).items()
    ]
    return f"{','.join(sorted(fields))}:{logfile.fingerprint(log)}:{log}"


def decode_log(text: str) -> tuple[str, str]:
    """The log's path and its fingerprint, from any text."""
    fingerprint, _, log = text.partition(":")[2].partition(":")
    return log, fingerprint


def decode(text: str) -> Options:
    """Only for a text whose log is in reach. Another version of tensorsan may have written it, with other fields."""
    parts = (part.partition("=") for part in text.partition(":")[0].split(","))
    values = {field: os.fsdecode(bytes.fromhex(digits)) if equals else True for field, equals, digits in parts}
    return Options(**{field: value for field, value in values.items() if field in Options.__annotations__})
