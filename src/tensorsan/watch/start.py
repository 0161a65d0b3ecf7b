"""Sets up the native core, and watches each library as the program imports it."""

from __future__ import annotations

import _imp
import atexit
import os
import sys

from tensorsan import options
from tensorsan.watch import _core, extensions, handlers, libraries

ON_ERROR = {"stop": _core.ON_ERROR_STOP, "go on": _core.ON_ERROR_GO_ON, "ask": _core.ON_ERROR_ASK}

# For each module of the program, the module of ours and the function in it that watch it.
WATCHERS = {
    "numpy": ("numpy", "watch"),
    "numpy.random": ("numpy", "watch_random"),
    "_ctypes": ("foreign", "watch_ctypes"),
    "_cffi_backend": ("foreign", "watch_cffi"),
    "numba._dispatcher": ("foreign", "watch_numba"),
    "triton.runtime.interpreter": ("foreign", "watch_triton"),
    "triton.testing": ("cuda.benchmarks", "watch_triton_testing"),
    "triton.runtime.autotuner": ("cuda.benchmarks", "watch_triton_autotuner"),
    "torch": ("torch.setup", "watch"),
    "torch._inductor.codecache": ("torch.generated", "watch_inductor"),
    "torch._inductor.runtime.benchmarking": ("cuda.benchmarks", "watch_inductor"),
    "torch.fx.graph_module": ("torch.generated", "watch_fx"),
    "IPython.core.compilerop": ("ipython", "watch"),
}

_log: str | None = None
_has_started = False
_watches_imports = False
_modes = (False, False, "stop")
light = False


def is_watching() -> bool:
    return _log is not None


def log_path() -> str:
    assert _log is not None
    return _log


def start(log: str) -> None:
    global _log, _has_started
    _log = log
    if _has_started:
        return _core.move_log(os.fsencode(log))
    _has_started = True
    # These two let tests take the paths of older kernels and of very many tensors.
    markers = os.environ.get("TENSORSAN_GUARD_MARKERS") != "0"
    mappings = os.environ.get("TENSORSAN_MAX_MAPPINGS", "")
    if not _core.start(handlers, os.fsencode(log), markers, int(mappings) if mappings.isdecimal() else -1):
        _core.unchecked("overruns and use after free", "the guarding allocator could not map its memory")
    for folder in (os.path.dirname(os.__file__), os.path.join(sys.prefix, "bin"), handlers.OWN_FOLDER):
        _core.add_runtime_path(os.fsencode(os.path.join(folder, "")))
    _core.note("started", "{}")
    atexit.register(check_live_blocks)


def start_afresh(log: str, exact: bool) -> None:
    """In a forked child, whether or not its parent is watched: every check is on, and an error ends the process."""
    start(log)
    set_last_words([])
    configure(False, exact, "stop")
    watch_imports()


def begin_visit(log: str) -> tuple[str | None, tuple[bool, bool, str]]:
    """Watches this process for a while, with a log of its own and no stop. Pass the result to `end_visit`."""
    before = _log, _modes
    start(log)
    configure(False, False, "go on")
    watch_imports()
    return before


def end_visit(before: tuple[str | None, tuple[bool, bool, str]]) -> None:
    global _log
    _log, modes = before
    _core.move_log(os.fsencode(_log or os.devnull))
    _core.forget()
    if _log is None:
        configure(True, False, "go on")
        _core.sleep()
    else:
        configure(*modes)


def configure(is_light: bool, exact: bool, on_error: str) -> None:
    global light, _modes
    light, _modes = is_light, (is_light, exact, on_error)
    _core.configure(is_light, exact, ON_ERROR[on_error])
    if _watches_imports and "torch" in sys.modules:
        _watch("torch", sys.modules["torch"])


def set_last_words(command: list[str], streams: tuple[int, int, int] = (-1, -1, -1)) -> None:
    _core.set_last_words([os.fsencode(word) for word in command], streams)


def check_live_blocks() -> None:
    """Does now what is otherwise done at exit."""
    _core.finish()
    if _core.sites_are_full():
        _core.unchecked("the Python lines of later findings", "the program has run too many pieces of code")


def describe_repeats_anew() -> None:
    """For a new test or cell, whose findings should not show the callers and tensors of an earlier one."""
    _core.forget()


def watch_imports() -> None:
    """Watches what is imported already, and the rest when it comes. Loading stays the loader's business."""
    global _watches_imports
    if _watches_imports:
        return
    _watches_imports = True
    machinery = sys.modules["_frozen_importlib"]
    machinery._load_unlocked = _core.around(machinery._load_unlocked, None, "on_module_loaded")  # type: ignore[attr-defined]
    # Extensions that are built on the fly are loaded without an import.
    _imp.exec_dynamic = _core.around(_imp.exec_dynamic, None, "on_extension_loaded")
    libraries.watch_imports()
    for module in list(sys.modules.values()):
        extensions.watch(module)
    if "torch" in sys.modules:
        _core.unchecked("overruns and use after free on older tensors", "they were made before watching began")
    for name in WATCHERS:
        if name in sys.modules:
            _watch(name, sys.modules[name])


def _watch(name: str, module: object) -> None:
    watcher, function = WATCHERS[name]
    watch = getattr(__import__(f"tensorsan.watch.{watcher}", fromlist=[function]), function)
    watch(module, light)
    if name == "torch" and options.RECORD_VARIABLE in os.environ:
        from tensorsan.repro.capture import recorder

        recorder.begin(os.environ[options.RECORD_VARIABLE], log_path())


@handlers.register
def on_module_loaded(args: tuple[object, ...], module: object) -> None:
    name = getattr(args[0], "name", None)
    if name in WATCHERS:
        _watch(name, module)


@handlers.register
def on_extension_loaded(args: tuple[object, ...], result: object) -> None:
    _core.refresh()
    extensions.watch(args[0], _importer())


def _importer() -> object:
    """The name of the module whose code is loading an extension."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame.f_globals.get("__name__")


@handlers.register
def on_foreign_call(*args: object) -> None:
    """Until torch is imported there is nothing to inspect."""
