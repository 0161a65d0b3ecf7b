"""Follows the loads and stores of kernels under Triton's interpreter, so that a finding can name the one at fault."""

from __future__ import annotations

import contextlib
import functools
import itertools
import linecache
import os
import sys
import threading
from collections.abc import Callable, Collection
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsan.events import Evidence, KernelAccess, Site, Touch
from tensorsan.geometry import View
from tensorsan.rules import clues
from tensorsan.watch import _core, frames, nested, reachable, start
from tensorsan.watch.replay.sandbox import Inconclusive, Sandbox

if TYPE_CHECKING:
    from tensorsan.watch.foreign_call import ForeignCall

MAX_TOUCHES = 4096
MAX_STRAYS = 32  # That are kept for each load or store in the source: the first and the latest.
# For each method of the interpreter's builder: what it does, and the places of its pointers and of its mask.
ACCESSES = {
    "create_masked_load": ("load", 1, 2),
    "create_masked_store": ("store", 1, 3),
    "create_atomic_rmw": ("atomic", 2, 4),
    "create_atomic_cas": ("atomic", 1, None),
}
UNMASKED = ("create_load", "create_store")  # These make up a mask that lets every lane through.


class Place(NamedTuple):
    code: CodeType
    instruction: int
    line: int


class Stray(NamedTuple):
    """An access of which some lanes are in no argument's view."""

    access: KernelAccess
    addresses: Any
    itemsize: int


class Launch(threading.local):
    name = ""
    views: tuple[View, ...] = ()
    solid: tuple[range, ...] = ()  # The bytes of those that have no gaps.

    def __init__(self) -> None:
        self.strays: dict[Place | None, list[Stray]] = {}


_launch = Launch()
# By storage and whether they write: the latest kernel that got it, and that kernel's accesses to it.
_touches: dict[tuple[int, bool], tuple[str, set[Place]]] = {}
_rehearsal: tuple[Sandbox, Evidence] | None = None  # Set in a sandbox.
_libraries: tuple[str, ...] = (os.path.dirname(__file__) + os.sep,)


def watch(module: Any) -> None:
    global _libraries
    _libraries += (os.path.dirname(os.path.dirname(module.__file__)) + os.sep,)
    executor, builder = module.GridExecutor, module.InterpreterBuilder
    if not (
        vars(executor).keys() >= {"_init_args_hst", "_restore_args_dev"} and vars(builder).keys() >= ACCESSES.keys()
    ):
        return _core.unchecked("the lines inside Triton kernels", "this Triton's interpreter is built in another way")
    executor._init_args_hst = _core.as_method(_core.call_after(executor._init_args_hst, on_launch))
    executor._restore_args_dev = _core.as_method(_core.call_around(executor._restore_args_dev, on_copying_back))
    for name, (operation, pointers, mask) in ACCESSES.items():
        handler = functools.update_wrapper(functools.partial(on_access, operation, pointers, mask), on_access)
        setattr(builder, name, _core.as_method(_core.call_before(getattr(builder, name), handler)))
    return None


def on_launch(args: tuple[Any, ...], on_host: Any) -> None:
    """The kernel works on `on_host`, which has copies of the tensors that are on a GPU."""
    leaves = (leaf for _, leaf in nested.leaves(on_host))
    # A descriptor, and a tensor under another dtype, keep theirs as `base`.
    found = (_core.operand_of(leaf) or _core.operand_of(reachable.attributes_of(leaf).get("base")) for leaf in leaves)
    _launch.views = tuple(View(**fields["view"]) for each in found for fields in each)
    _launch.solid = tuple(view.span for view in _launch.views if view.is_dense)
    _launch.name, _launch.strays = args[0].fn.__name__, {}
    for key in list(_touches)[:-MAX_TOUCHES] if len(_touches) > 2 * MAX_TOUCHES else ():
        _touches.pop(key, None)
    for key in itertools.product((view.base for view in _launch.views), (False, True)):
        _touches.pop(key, None)
        _touches[key] = _launch.name, set()


def on_copying_back(args: tuple[Any, ...]) -> Callable[[Any, bool], None] | None:
    """On the host it copies each storage onto itself, which would take the blame for what the kernel has written."""
    found = (fields for _, leaf in nested.leaves(args[1:]) for fields in _core.operand_of(leaf))
    if any(fields["device"] is not None for fields in found):
        return None
    _core.mute(1)
    return lambda *_: _core.mute(-1)


def on_access(operation: str, pointers: int, mask: int | None, args: tuple[Any, ...]) -> None:
    if not _core.is_program() and not _rehearsal:
        return
    _core.mute(1)
    try:
        stray = _find_stray(operation, args[0], args[pointers], None if mask is None else args[mask])
    finally:
        _core.mute(-1)
    if stray and _rehearsal:
        sandbox, event = _rehearsal
        if _is_behind(stray, event):
            sandbox.finish(lambda: stray)
    elif stray and operation == "load":  # A write shows in the redzone afterwards.
        any(map(_core.check_read, stray.addresses.tolist()))


def _find_stray(operation: str, builder: Any, pointers: Any, mask: Any) -> Stray | None:
    numpy = sys.modules["numpy"]
    addresses = pointers.data
    is_on = numpy.broadcast_to(True if mask is None else mask.data, addresses.shape).astype(bool, copy=False)
    active = addresses[is_on]
    if not active.size:
        return None
    low, high = int(active.min()), int(active.max())
    place, is_masked = _place_in_kernel()
    for view in _launch.views:
        if low in view.storage and (touch := _touches.get((view.base, operation != "load"))):
            touch[1].add(place)
    if any(low in span and high in span for span in _launch.solid):
        return None
    strays = is_on.copy()
    for view in _launch.views:
        if low < view.span.stop and view.span.start <= high:
            strays &= ~_holds(view, addresses)
    return _keep(operation, builder, pointers, strays, place, is_masked and mask is not None) if strays.any() else None


def _holds(view: View, addresses: Any) -> Any:
    """Which addresses are in the view. Where its dimensions interleave, it may say no for one that is."""
    rest = addresses.astype("int64") - view.span.start
    is_inside = rest >= 0
    for stride, size in sorted(((abs(stride), size) for size, stride in view.region.axes if stride), reverse=True):
        rest = rest - (rest // stride).clip(0, size - 1) * stride
    return is_inside & (rest < view.itemsize)


def _place_in_kernel() -> tuple[Place, bool]:
    """With whether the kernel has passed a mask."""
    frame, is_masked = sys._getframe(1), True
    while frame.f_back and frame.f_code.co_filename.startswith(_libraries):
        is_masked &= frame.f_code.co_name not in UNMASKED
        frame = frame.f_back
    return Place(frame.f_code, frame.f_lasti, frame.f_lineno), is_masked


def _keep(operation: str, builder: Any, pointers: Any, strays: Any, place: Place, has_mask: bool) -> Stray:
    numpy = sys.modules["numpy"]
    if start.options().pdb:
        frames.keep_running()
    lanes, offsets = numpy.argwhere(strays), pointers.data.astype("int64")
    rank = max((axis + 1 for axis, size in enumerate(builder.grid_dim) if size > 1), default=1)
    access = KernelAccess(
        site=_site_of(place),
        operation=operation,
        program=[int(index) for index in builder.grid_idx[:rank]],
        has_mask=has_mask,
        lane=lanes[0].tolist() if pointers.data.size > 1 else [],
        lanes=len(lanes),
        is_scattered=any(numpy.diff(offsets, 2, axis).any() for axis in range(offsets.ndim)),
    )
    stray = Stray(access, pointers.data[strays], max(pointers.get_element_ty().primitive_bitwidth // 8, 1))
    kept = _launch.strays.setdefault(place, [])
    kept[MAX_STRAYS - 1 :] = [stray]
    return stray


def _site_of(place: Place) -> Site:
    code, position = place.code, [place.line, -1, place.line, -1]
    if sys.version_info >= (3, 11):
        line, end_line, column, end_column = next(itertools.islice(code.co_positions(), place.instruction // 2, None))
        # The interpreter compiles a kernel anew, without the indentation of its `def`.
        first = linecache.getline(code.co_filename, code.co_firstlineno)
        indent = len(first) - len(first.lstrip())
        if line and end_line and column is not None and end_column is not None:
            position = [line, column + indent, end_line, end_column + indent]
    return Site(file=code.co_filename, function=code.co_name, position=position)


def touches_of(storages: Collection[int]) -> list[Touch]:
    found = ((key, _touches[key]) for key in itertools.product(storages, (False, True)) if key in _touches)
    return [
        Touch(storage=storage, kernel=kernel, is_write=is_write, site=_site_of(next(iter(places))))
        for (storage, is_write), (kernel, places) in found
        if len(places) == 1
    ]


def rehearse(call: ForeignCall, event: Evidence) -> None:
    """For evidence from a replay. The real launch has yet to run, so a sandbox runs it up to that access."""
    global _rehearsal
    if not clues.miss_of(event):
        return
    _launch.name, _launch.strays = call.name, {}
    with contextlib.suppress(Inconclusive):
        sandbox = Sandbox(None, call.storages)
        if sandbox.is_inside:
            _rehearsal = sandbox, event
            sandbox.finish(lambda: call.function(*call.args, **call.kwargs))
        if isinstance(stray := sandbox.outcome().value, Stray):
            _launch.strays[None] = [stray]


def access_behind(event: Evidence) -> KernelAccess | None:
    """The access of this thread's latest launch that has reached the event's bad address."""
    if not any(call.name == _launch.name for call in event.calls):
        return None
    strays = itertools.chain.from_iterable(_launch.strays.values())
    return next((stray.access for stray in strays if _is_behind(stray, event)), None)


def _is_behind(stray: Stray, event: Evidence) -> bool:
    miss = clues.miss_of(event)
    address = miss.address if miss else getattr(event, "address", None)
    is_write = event.kind != "out-of-bounds-read" and getattr(event, "write", True)
    if address is None or stray.access.operation == ("load" if is_write else "store"):
        return False
    return any(first <= address < first + stray.itemsize for first in stray.addresses.tolist())
