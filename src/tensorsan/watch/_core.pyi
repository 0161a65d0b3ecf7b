"""The native core. Addresses are ints."""

from collections.abc import Callable
from types import CodeType
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, type_check_only

from tensorsan.options import Options
from tensorsan.watch.codes import FileRole, ObserverMode
from tensorsan.watch.handlers import Handlers

_F = TypeVar("_F", bound=Callable[..., Any])

_Site: TypeAlias = tuple[str, str, tuple[int, int, int, int]]

@type_check_only
class _Block:
    id: int  # Its allocation's.
    end: int  # Of its redzone.
    may_be_uninitialized: bool
    is_spoilt: bool  # It has values that were computed from uninitialized ones.

def start(handlers: Handlers, log: bytes, markers: bool, own_mappings: int, /) -> bool:
    """Once per process. Returns whether the arena works. A negative `own_mappings` means the default."""

def configure(options: Options, /) -> None: ...
def set_stop_command(command: list[str], mode: Literal["run", "run if unread", "exec"], /) -> None:
    """The command that prints the log if an error ends the process, or an empty one. See ReporterMode in verdict.h."""

def dismiss_workers() -> None:
    """Ends OpenMP's idle threads, so that a forked child does not wait for them."""

def run_serially() -> None:
    """For a forked child, which has none of the workers that OpenMP would wait for."""

def set_numpy_huge_pages(for_empty: bool, for_zeros: bool, /) -> None: ...
def count_uninitialized(tensor: object, /) -> int: ...
def stop() -> NoReturn:
    """Flushes the program's output and exits with 66."""

def check_live_blocks() -> None:
    """Does now what is otherwise done at exit."""

def describe_repeats_anew() -> None:
    """The next repeat of each event is recorded in full, with its own stack and tensor."""

def add_runtime_path(path: str, /) -> None:
    """This Python file, or those below this folder if it ends in a slash, are never the culprit."""

def add_generated_path(path: str, /) -> None:
    """The same for code that torch.compile has generated, or that runs such code."""

def traced_site(file: str, function: str, line: int, caller: int, fused: int, generated: tuple[str, int], /) -> int:
    """A site that has no frame, as a number for `trace_lines` and for other such sites. 0 is none. See sites.h."""

def trace_lines(file: str, sites: dict[tuple[int, int], int], /) -> None:
    """These lines of a generated file count as those sites from now on. The second number is as in sites.h."""

def fill_uninitialized(tensor: object, /) -> None:
    """Treats a tensor on the host as if `empty` had just made it at the running line."""

def note_copy(tensor: object, /) -> None:
    """Treats a tensor on the host as a copy that the running line has just made."""

def check_returned(tensor: object, /) -> None:
    """Reports a graph's result if it was computed from uninitialized memory."""

def check_returned_nans(tensor: object, /) -> None:
    """In the sandbox of `refine_origin`: records where the NaNs and infinities in a graph's result began."""

def take_new_origins() -> list[tuple[str, int]]:
    """The files and lines at which a NaN or an infinity has begun since the last call."""

def forget_nans() -> None:
    """Each line that makes one may be reported again, and none counts as handled by the program."""

def settle_nans(is_failing: bool, /) -> None:
    """Reports the NaNs that the program has read out and not tested for. See detect/nonfinite/fate.h."""

def check_device_indices(
    operator: str, name: str, indices: object, indexed: object, dim: int, low: int, high: int, ignored: int, /
) -> None:
    """Queues a check, whose verdict is read later. The two texts must live for ever."""

def refresh() -> None:
    """Patches the libraries that were loaded since the last time."""

def mute(change: int, /) -> None:
    """While the calling thread's total is above 0, its operators and native calls are not checked."""

def record(hidden: CodeType, /) -> None:
    """From now on, calls the handlers in intercept/recorder.h, and looks through the frames of `hidden`."""

def is_program() -> bool:
    """Whether the calling code runs for the program, and not for one of tensorsan's handlers or sandboxes."""

def emit(type: str, details: str, is_error: bool, /) -> None:
    """Records an event with the current stack and calls. `details` is JSON. An error may end the process."""

def forward(type: str, details: str, is_error: bool, /) -> None:
    """The same for an event that has its own stack and calls."""

def note(type: str, details: str, /) -> None:
    """Records an event with no stack, which is never taken for a repeat."""

def unchecked(what: str, why: str, /) -> None: ...
def wrap(target: object, hook: str, name: str, /) -> bool:
    """Puts one of the hooks that intercept/hooks.c lists around a native function, in place."""

def wrap_slot(cls: type, slot: str, hook: str, name: str, /) -> bool:
    """The same for a type's `__call__` or `__setitem__`."""

def call_before(function: _F, handler: Callable[[tuple[Any, ...]], None], /) -> _F:
    """A stand-in for `function` that has no frame of its own, and first calls `handler(args)`."""

def call_after(function: _F, handler: Callable[[tuple[Any, ...], Any], None], /) -> _F:
    """The same with `handler(args, result)`, once `function` has returned."""

def call_around(function: _F, before: Callable[[tuple[Any, ...]], Callable[[Any, bool], None] | None], /) -> _F:
    """The same with both. What `before(args)` returns, unless it is None, is then called with `(result, raised)`."""

def as_method(function: _F, /) -> _F:
    """Makes one of those stand-ins bind to instances, as a Python function does."""

def around_load(function: _F, /) -> _F:
    """The same for a function that loads a library: see intercept/loads.h, as for the next two."""

def notice_libraries(is_exit: bool, /) -> None: ...
def gpus() -> list[int]: ...
def inspect(handler: Callable[[Any, bool], None], value: object, /) -> None:
    """Calls `handler(value, others_busy)` as the core would: unwatched, and with no failure reaching the program."""

def assume_harm() -> None: ...
def know_file(role: FileRole, path: str, /) -> None: ...
def know_numpy(errstate: Callable[[], object], float32: type, /) -> None: ...
def expect_dependence(source: int, target: int, index: int, flags: bytes | None, /) -> None:
    """Says what depends on the uninitialized elements of the running call's operand at `source`.

    That is the elements with `flags` of the operand at `target`, or of result `index` if `target` is 0.
    Without flags it is the number that the call returns.
    """

def know_array(ndarray: type, /) -> None:
    """This and the next three give the core types and functions of libraries that it does not import."""

def know_ctypes(data: type, cast_address: int, /) -> None: ...
def know_cffi(data: type, owner: type, buffer: type, /) -> None: ...
def know_mapping(sample: object, /) -> bool:
    """Watches the destructor of `mmap.mmap`, given an open one. False if its layout is unknown."""

def know_frame_hook_switch(set_eval_frame: Callable[[Any], Any], /) -> None: ...
def note_keeper(cls: type, /) -> None:
    """Its instances keep addresses, so from now on a call that gets one is inspected even if it has no operand."""

def describe_tensor(value: object, /) -> tuple[int, int, int, int, int] | None:
    """For a plain tensor: its storage's identity, address and bytes, and the address and bytes of its own elements."""

def operand_of(value: object, /) -> list[dict[str, Any]]:
    """As `operands_in`, for one tensor or array on any device, and without a trace."""

def check_read(address: int, /) -> bool:
    """Reports a read that is about to be made, and returns True, if the address is in a redzone."""

def sites_of_view(tensor: object, /) -> tuple[_Site | None, _Site | None, int | None]:
    """Where it was taken as a view, where its storage was allocated, and its GPU."""

def made_at(address: int, /) -> _Site | None: ...
def forward_site(sequence: int, /) -> _Site | None: ...
def saved_storages() -> list[tuple[int, int, int, _Site | None]]:
    """What autograd has saved and not released: the node's number, the address, the bytes and the line."""

def restart_growth() -> bool:
    """This and the next two are as in detect/growth.h."""

def watch_nodes(watch: int, first: int, last: int, /) -> None: ...
def watched_nodes(watch: int, /) -> tuple[int, bool]: ...
def note_forward_hook() -> None: ...
def protect(tensor: object, /) -> int:
    """A number for `release_protected`, which must be called before the storage dies. 0 if it cannot be protected."""

def release_protected(number: int, checks: bool, /) -> None: ...
def check_protected() -> None: ...
def take_torch_allocator() -> bool: ...
def take_numpy_allocator(api: object, /) -> bool: ...
def set_tensor_layout(tensor_type: type, fields: dict[str, int], dtypes: list[tuple[int, str, int]], /) -> None:
    """This and the next raise `KeyError` unless they get each field that context/tensors.h lists."""

def set_record_layout(fields: dict[str, int], /) -> None: ...
def observe(mode: ObserverMode, /) -> bool: ...
def direct_operators() -> dict[str, bool | None]:
    """For each operator that has an entry point: whether it has passed its trials, or None before the first."""

def watch_saved_tensors() -> bool: ...
def hash_step_writes() -> int:
    """In a sandbox: a hash of the older tensors that the step of backward has written to."""

def note_lender(storage: int, owner: object, /) -> None: ...
def operands_in(value: object, /) -> list[dict[str, Any]]:
    """The tensors, arrays and addresses that a foreign call would be seen to get in `value`."""

def peek(address: int, size: int, /) -> bytes | None:
    """Up to a page of memory, or None where it cannot be read."""

def memory(address: int, size: int, /) -> memoryview: ...
def block_at(address: int, /) -> _Block | None:
    """The live block there."""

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

def sandbox_collect(child: int, pipe: int, max_seconds: float, /) -> tuple[bytearray, int, float]:
    """Waits for the child: its output, exit code or `SandboxObstacle`, and its processor time."""

def sandbox_place(start: int, end: int, at_start: bool, /) -> int: ...
def sandbox_refill(address: int, element: bytes, /) -> None:
    """Sets each uninitialized element of the block at this address."""

def sandbox_allocate(at_start: bool, at_end: bool, byte: int, /) -> None:
    """From now on, new blocks lie against their first or their last guard, and hold this byte."""

def sandbox_find_store(address: int, function: Callable[[], object], /) -> list[tuple[str, int, str | None]]:
    """Runs `function` in a further sandbox. The library, offset and symbol of the store that changes a byte, and of its
    callers."""

def sandbox_unbox(values: int, index: int, /) -> Any: ...
def device_core() -> object:
    """The capsule that a device back end starts with. See call/device_api.h."""

def attach_device(backend: object, required_keys: int, allowed_keys: int, device_offset: int, /) -> None: ...
def move_log(log: str, /) -> None:
    """Sends later events to another log."""

def watch_step(function: object, /) -> None:
    """Calls of this Python function are an optimizer's steps. See intercept/optimizers.h."""

def note_optimizer(optimizer: object, /) -> None: ...
def optimizer_steps() -> int:
    """-1 until the program has an optimizer."""

def restart_steps() -> None: ...
def call_at_step(steps: int, handler: Callable[[], None] | None, /) -> None:
    """Once, when so many steps are done. It replaces any earlier request."""

def open_tallies(offset: int, /) -> int:
    """Counts what is watched at this place in the log. Returns the address for `use_tallies`."""

def use_tallies(address: int, /) -> None:
    """0 stops the counting."""

def note_gap() -> None:
    """Between light and full checks: the detectors drop what goes stale while operators are not seen."""

def leave_nans() -> None:
    """Before `nan` is turned off: what is only suspected becomes a note."""
