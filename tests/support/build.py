"""Compiles the kernels in native/ on first use. Builds are cached by content, and shared between processes."""

import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
CACHE = Path(tempfile.gettempdir()) / f"tensorsan-tests-{os.getuid()}"
PYTHON_HEADERS = f"-isystem{sysconfig.get_path('include')}"


def build(source, compiler, *flags, prepare=lambda source, folder: source):
    source = NATIVE / source
    key = hashlib.sha256(repr((source, flags, sys.version)).encode() + source.read_bytes()).hexdigest()[:16]
    target = CACHE / key / f"{source.stem}.so"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                partial = target.with_suffix(".partial")
                command = [compiler, "-O1", "-fPIC", "-shared", prepare(source, target.parent), "-o", partial, *flags]
                subprocess.run(command, check=True)
                partial.rename(target)
    return target


def _load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plain_path():
    return str(build("plain.c", "cc", "-g", "-fopenmp", "-fno-builtin"))


@functools.cache
def plain():
    """plain.c through ctypes. Every pointer is a `void *`, and every other argument a 64-bit integer."""
    library = ctypes.CDLL(plain_path())
    for line in (NATIVE / "plain.c").read_text().splitlines():
        if line.startswith(("void ", "double ", "int64_t ")) and "(" in line:
            head, _, parameters = line.partition("(")
            function = getattr(library, head.split()[1])
            kinds = parameters.partition(")")[0].split(",")
            function.argtypes = [ctypes.c_void_p if "*" in kind else ctypes.c_int64 for kind in kinds if kind != "void"]
            function.restype = {"void": None, "double": ctypes.c_double, "int64_t": ctypes.c_int64}[head.split()[0]]
    return library


@functools.cache
def extension():
    """The pybind11 module, whose import also registers `torch.ops.bound`."""
    import torch

    home = Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    headers = [f"-isystem{home / 'include'}", PYTHON_HEADERS, f"-DFOR_TORCH_{torch.__version__.replace('.', '_')[:4]}"]
    libraries = [f"-L{home / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    return _load(build("bound.cpp", "c++", "-O0", "-std=c++20", "-w", abi, *headers, *libraries))


@functools.cache
def cython_module():
    def translate(source, folder):
        subprocess.run([sys.executable, "-m", "cython", "-3", source, "-o", folder / "typed.c"], check=True)
        return folder / "typed.c"

    return _load(build("typed.pyx", "cc", "-O0", "-w", PYTHON_HEADERS, prepare=translate))
