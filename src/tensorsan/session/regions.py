"""Turns watching on and off for `enable()` and `disable()`, and back again at the end of a `with`."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import itertools
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorsan.events import Enabled, Scope
from tensorsan.log import Log
from tensorsan.options import ENVIRONMENT_VARIABLE, NEVER, OnError, Options, decode, decode_log, encode, step_window
from tensorsan.report.saved import load_accepted
from tensorsan.runner import exit_command
from tensorsan.runner.command import START_FOLDER
from tensorsan.session import reaction
from tensorsan.suppressions import choices
from tensorsan.watch import control, start
from tensorsan.wire import append_event

_MODES = ("off", "light", "exact", "compare_eager", "nan", "leaks", "pdb", "steps")


class _State(NamedTuple):
    options: Options
    scope: Scope


_scope = Scope(entries=[])
_inherited: Options | None = None  # From the run, the pytest or the parent's `enable()` that watches this process.
_has_own_log = False
_regions: weakref.WeakKeyDictionary[Region, None] = weakref.WeakKeyDictionary()  # Those yet to end, oldest first.
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Region:
    """What `enable()` and `disable()` return. They have had their effect, and the end of a `with` undoes it."""

    def __init__(self, before: _State) -> None:
        self._before = before
        self._is_entered = False
        _regions[self] = None

    def __enter__(self) -> None:
        self._is_entered = True

    def __exit__(self, error_type: object, *_: object) -> None:
        with _lock:
            # The blocks of threads and tasks need not nest. The last to end puts back what the first has found.
            later = list(itertools.dropwhile(lambda region: region is not self, _regions))[1:]
            _regions.pop(self, None)
            for region in later:
                region._before = self._before
                if region._is_entered:
                    return
            _change(self._before, is_failing=error_type is not None)

    def _ipython_display_(self) -> None:
        """A cell that ends in `enable()` shows nothing."""


def enable(given: Mapping[str, object]) -> Region:
    global _has_own_log
    with _lock:
        wanted = _choose(given)
        if start.is_watching():
            before = _now()
        else:
            _has_own_log, before = True, _off(wanted.options)
            control.set_stop_command(exit_command.command(), "run")
            start.start(Log().path, wanted.options, reaction.on_recorded)
            atexit.register(_say_what_was_watched, os.getpid())
        _change(wanted)
        return Region(before)


def disable() -> Region:
    with _lock:
        before = _now()
        _change(_off(before.options))
        return Region(before)


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """For a test, whose `enable()` or `disable()` must not hold for the next one."""
    before = _now()
    yield
    with _lock:
        if (_scope, vars(start.chosen())) != (before.scope, vars(before.options)):
            _change(before)


def _now() -> _State:
    return _State(start.chosen(), _scope)


def _off(options: Options) -> _State:
    return _State(options.replace(off=True), Scope(entries=[], is_off=True))


def _choose(given: Mapping[str, object]) -> _State:
    """The keywords win over the options of whatever watches this process already, or else over the project's."""
    global _inherited
    if start.is_watching() and not _has_own_log:
        _inherited = _inherited or start.chosen()
        base = _inherited.replace(light=False, off=False)
    else:
        base = choices.from_project().replace(prints=True)
    if not base.prints:  # A run or pytest heeds its own.
        base = base.replace(ignore="", baseline="")
    options = choices.override(base, given, lambda option: f"enable({option.name}=...)")
    options = options.replace(on_error=OnError.RAISE, raises_at=given.get("fail_on") or base.raises_at)
    if window := step_window(options.steps) if given.get("steps") else None:
        done = max(control.optimizer_steps(), 0)
        options = options.replace(steps=f"{window[0] + done}:{window[1] + done if window[1] < NEVER else ''}")
    scope = load_accepted(options, folder=os.curdir if base.prints else None).as_event(Scope)
    return _State(options, dataclasses.replace(scope, reaches_children=options.prints and not _inherited))


def _change(wanted: _State, is_failing: bool = False) -> None:
    global _scope
    now, found = start.chosen(), None
    if not now.off and wanted.options.off:
        control.record_unchecked("a part of the program", "it ran after disable(), or after `with enable()`")
    if not now.off:
        start.wind_up(wanted.options, is_failing)
        found = reaction.on_recorded()
    if (wanted.options.on_error == OnError.STOP) != (now.on_error == OnError.STOP):
        # `run` leaves a program alone that handles errors. So new children must raise too, or a pool would wait.
        append_event(start.log_path(), Enabled(is_over=wanted.options.on_error == OnError.STOP))
        _pass_on(on_error=wanted.options.on_error)
    if wanted.scope != _scope:
        _scope = wanted.scope
        _publish_scope()
    start.start(start.log_path(), wanted.options, reaction.on_recorded)
    if reaction.current().prints and wanted.options.off:
        _leave_children()
        if now.verbose and not now.off and _has_own_log:
            reaction.current().say_what_was_watched()
    elif reaction.current().prints:
        reaction.current().reach_children(wanted.options)
    else:
        _pass_on(**{field: getattr(wanted.options, field) for field in _MODES})
    if found and now.on_error == OnError.RAISE:
        raise found


def _pass_on(**changes: object) -> None:
    """Changes the options that new children get from the run or pytest above. Only a fork inherits this process's."""
    log, passed_on = start.log_path(), os.environ.get(ENVIRONMENT_VARIABLE, "")
    if decode_log(passed_on)[0] == log:
        os.environ[ENVIRONMENT_VARIABLE] = encode(log, decode(passed_on).replace(**changes))


def _publish_scope() -> None:
    is_for_children = (_scope.entries or _scope.known) and not reaction.current().prints
    name = os.urandom(8).hex() if is_for_children else ""
    append_event(reaction.current().intact().path, dataclasses.replace(_scope, name=name))
    _pass_on(scope=name)
    control.describe_repeats_anew()  # A repeat would only count towards an event of the earlier scope.


def _publish_in_child() -> None:
    if _scope.is_off or _scope.entries or _scope.known:
        with contextlib.suppress(OSError):  # The log is gone, and so there is no reader to tell.
            append_event(start.log_path(), dataclasses.replace(_scope, reaches_children=False))


os.register_at_fork(after_in_child=_publish_in_child)


def _leave_children() -> None:
    """Undoes `Session.reach_children`."""
    os.environ.pop(ENVIRONMENT_VARIABLE, None)
    first, _, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if first == START_FOLDER:
        del os.environ["PYTHONPATH"]
        os.environ.update({"PYTHONPATH": rest} if rest else {})


def _say_what_was_watched(owner: int) -> None:
    if os.getpid() == owner and start.chosen().verbose and not start.chosen().off:
        reaction.current().say_what_was_watched()
