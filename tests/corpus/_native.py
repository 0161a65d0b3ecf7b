"""Builds the sources in native/ on first use and loads them.

Builds are cached under the temporary directory, keyed by the sources, the flags,
the torch version and the Python version. A warm cache starts no process.
CC and CXX choose the compilers and CORPUS_CFLAGS adds flags.
"""

import hashlib
import importlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch

NATIVE = Path(__file__).resolve().parent / "native"
EXTENSION = "geomops"

# library name: (source file, extra flags)
LIBRARIES = {
    "gridkit": ("gridkit.c", ["-lm"]),
    "meshsort": ("meshsort.cpp", []),
    "maskselect": ("maskselect.cpp", ["-fvisibility-inlines-hidden"]),
    "maskselect_whole": ("maskselect.cpp", []),
    "maskselect_wrapped": ("maskselect.cpp", ["-fvisibility-inlines-hidden", "-DCUB_WRAPPED_NAMESPACE=maskselect"]),
}


def _build(filename, source, flags):
    source = NATIVE / source
    flags = ["-O2", "-g", "-fPIC", "-shared", *flags, *shlex.split(os.environ.get("CORPUS_CFLAGS", ""))]
    key = hashlib.sha256(repr((filename, flags, torch.__version__, sys.version)).encode())
    for path in [source, *sorted(NATIVE.glob("*.h"))]:
        key.update(path.read_bytes())
    root = Path(tempfile.gettempdir()) / f"tensorsan-corpus-{os.getuid()}"
    target = root / key.hexdigest()[:20] / filename
    if target.exists():
        return target

    root.mkdir(mode=0o700, exist_ok=True)
    target.parent.mkdir(exist_ok=True)
    compiler = os.environ.get("CC", "cc") if source.suffix == ".c" else os.environ.get("CXX", "c++")
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        built = Path(scratch) / filename
        subprocess.run([*shlex.split(compiler), str(source), "-o", str(built), *flags], check=True, env=env)
        os.replace(built, target)
    return target


def library(name):
    """Path of a plain shared library, for ctypes.CDLL or ffi.dlopen."""
    return str(_build(f"lib{name}.so", *LIBRARIES[name]))


def _extension_path():
    home = Path(torch.__file__).parent
    flags = [
        "-std=c++20",
        "-fopenmp",
        f"-DTORCH_EXTENSION_NAME={EXTENSION}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{home / 'include'}",
        f"-isystem{sysconfig.get_path('include')}",
        f"-L{home / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        "-ltorch",
        "-ltorch_python",
    ]
    return _build(f"{EXTENSION}.so", f"{EXTENSION}.cpp", flags)


def extension():
    """The pybind11 module. Importing it also registers its operators."""
    folder = str(_extension_path().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(EXTENSION)


def load_ops():
    """Registers the extension's operators under torch.ops."""
    torch.ops.load_library(str(_extension_path()))


def build_all():
    for name in LIBRARIES:
        library(name)
    _extension_path()
