"""The native core. Addresses are ints."""

from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

ON_ERROR_STOP: int
ON_ERROR_GO_ON: int
ON_ERROR_ASK: int
OBSERVER_OFF: int
OBSERVER_PROBING: int
OBSERVER_ON: int

# See native/operators.h.
OPERATOR_FOREIGN: int
OPERATOR_COMPOSITE: int
OPERATOR_EMPTY: int
OPERATOR_MAY_COPY: int
OPERATOR_RULE: int
OPERATOR_LAYOUT_RULE: int
OPERATOR_RESHAPES: int
OPERATOR_CHANGES_SAVED: int
OPERATOR_ASYNCHRONOUS: int
OPERATOR_CONVERTS: int
OPERATOR_ADDS: int
OPERATOR_SEEMS_A_VIEW: int
OPERATOR_GROWS: int
OPERATOR_POINTWISE: int
OPERATOR_REDUCES: int
OPERATOR_MIXES: int
OPERATOR_GATHERS: int
OPERATOR_CHOOSES: int
OPERATOR_ZERO_WINS: int
OPERATOR_TRUE_WINS: int
OPERATOR_RANKS: int
OPERATOR_BITWISE: int
OPERATOR_DECIDES: int
OPERATOR_SIZES: int
OPERATOR_READS_OUT: int
OPERATOR_REJECTS_NAN: int
OPERATOR_REARRANGES: int
OPERATOR_PUTS: int
FILE_FORMATS: int
FILE_VALIDATES: int
FILE_SAVES: int

def start(handlers: object, log: bytes, markers: bool, hole_slots: int, /) -> bool:
    """Once per process. Returns whether the arena works. A negative `hole_slots` means the default."""

def configure(light: bool, exact: bool, on_error: int, /) -> None: ...
def set_last_words(command: list[bytes], streams: tuple[int, int, int], /) -> None:
    """The command that prints the log if the process has to end. Given standard `streams`, it replaces the process."""

def dismiss_workers() -> None:
    """Ends OpenMP's idle threads, so that a forked child does not wait for them."""

def run_serially() -> None:
    """For a forked child, which has none of the workers that OpenMP would wait for."""

def set_numpy_huge_pages(for_empty: bool, for_zeros: bool, /) -> None: ...
def count_unwritten(tensor: object, /) -> int: ...
def stop() -> NoReturn:
    """Flushes the program's output and exits with 66."""

def finish() -> None:
    """Checks the blocks that are still alive."""

def forget() -> None:
    """The next repeat of each event is recorded in full, with its own stack and tensor."""

def add_runtime_path(path: bytes, /) -> None:
    """This Python file, or those below this folder if it ends in a slash, are never the culprit."""

def add_generated_path(path: bytes, /) -> None:
    """The same for code that torch.compile has generated, or that runs such code."""

def sites_are_full() -> bool: ...
def refresh() -> None:
    """Patches the libraries that were loaded since the last time."""

def mute(change: int, /) -> None:
    """While the calling thread's total is above 0, its operators and native calls are not checked."""

def record(hidden: CodeType, /) -> None:
    """From now on, calls the handlers in native/recorder.h, and looks through the frames of `hidden`."""

def is_program() -> bool:
    """Whether the calling code runs for the program, and not for one of tensorsan's handlers or sandboxes."""

def emit(type: str, details: str, is_error: bool, /) -> None:
    """Records an event with the current stack and calls. `details` is JSON. An error may end the process."""

def note(type: str, details: str, /) -> None:
    """Records an event with no stack, which is never taken for a repeat."""

def unchecked(what: str, why: str, /) -> None: ...
def wrap(target: object, hook: str, name: str, /) -> bool:
    """Puts one of the hooks that native/bindings_hooks.c lists around a native function, in place."""

def wrap_slot(cls: type, slot: str, hook: str, name: str, /) -> bool:
    """The same for a type's `__call__` or `__setitem__`."""

def around(function: _F, before: str | None, after: str | None, /) -> _F:
    """A function with no frame of its own that calls the handlers `before(args)` and `after(args, result)`."""

def around_load(function: _F, /) -> _F:
    """The same for a function that loads a library: see native/loads.h, as for the next two."""

def notice_libraries(is_exit: bool, /) -> None: ...
def gpus() -> list[int]: ...
def ignore_function(address: int, /) -> None: ...
def inspect(handler: str, value: object, /) -> None:
    """Calls `handler(value, others_busy)` as the core would: unwatched, and with no failure reaching the program."""

def assume_harm() -> None: ...
def know_file(role: int, path: str, /) -> None: ...
def know_numpy(errstate: Callable[[], object], float32: type, /) -> None: ...
def expect_dependence(source: int, target: int, index: int, flags: bytes | None, /) -> None:
    """Says what depends on the unwritten elements of the running call's argument at `source`.

    That is the elements with `flags` of the argument at `target`, or of result `index` if `target` is 0.
    Without flags it is the number that the call returns.
    """

def know(name: str, value: object, /) -> None:
    """Hands the core a type or function of a library that it does not import."""

def take_torch_allocator() -> bool: ...
def take_numpy_allocator(api: object, /) -> bool: ...
def set_torch_layout(tensor_type: type, fields: dict[str, int], dtypes: list[tuple[int, str, int]], /) -> None: ...
def observe(mode: int, /) -> bool: ...
def watch_saved_tensors() -> bool: ...
def hash_step_writes() -> int:
    """In a copy of the process: a hash of the older tensors that the step of backward has written to."""

def note_lender(storage: int, owner: object, /) -> None: ...
def operands_in(value: object, /) -> list[dict[str, Any]]:
    """The tensors, arrays and addresses that a foreign call would be seen to get in `value`."""

def peek(address: int, size: int, /) -> bytes | None:
    """Up to a page of memory, or None where it cannot be read."""

def memory(address: int, size: int, /) -> memoryview: ...
def block_at(address: int, /) -> tuple[int, int, bool] | None:
    """A live block's generation, the end of its canary, and whether it may hold unwritten bytes."""

def first_outside(
    data: int, itemsize: int, sizes: tuple[int, ...], strides: tuple[int, ...], low: int, high: int, /
) -> int:
    """The address of an element that is not in [low, high], or 0."""

def pause_alarm(pauses: bool, /) -> None: ...
def sampled_call() -> tuple[int, int]:
    """How many native calls there have been, and the running one's function pointer, or 0."""

def sample_again() -> None:
    """Has the next call like the running one inspected too."""

def sandbox_fork(keep: list[tuple[int, int]], /) -> tuple[int, int]:
    """The child's id, which is 0 in the child, and this side's end of the pipe from it."""

def sandbox_collect(child: int, pipe: int, max_seconds: float, /) -> tuple[bytearray, int, str | None, float]:
    """Waits for the child: its output, exit code, what kept it from finishing, and its processor time."""

def sandbox_place(start: int, end: int, at_start: bool, /) -> int: ...
def sandbox_refill(address: int, element: bytes, /) -> None:
    """Sets each unwritten element of the block at this address."""

def sandbox_allocate(at_start: bool, at_end: bool, filler: int, /) -> None:
    """From now on, new blocks lie against their first or their last fence, and hold this byte."""

def sandbox_unbox(values: int, index: int, /) -> Any: ...
def device_core() -> object:
    """The capsule that a device back end starts with. See native/device_api.h."""

def attach_device(backend: object, required_keys: int, allowed_keys: int, device_offset: int, /) -> None: ...
def move_log(log: bytes, /) -> None:
    """Sends later events to another log."""

def sleep() -> None:
    """Until the next `configure`, guards no new memory and leaves faults to the program."""
