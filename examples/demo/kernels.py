"""Builds kernels.cpp once, and loads it."""

import ctypes
import os
import subprocess
from pathlib import Path

import torch

SOURCE = Path(__file__).with_name("kernels.cpp")
BUILT = SOURCE.parent / "build" / torch.__version__ / "libkernels.so"

if not BUILT.exists() or BUILT.stat().st_mtime < SOURCE.stat().st_mtime:
    home = Path(torch.__file__).parent
    BUILT.parent.mkdir(parents=True, exist_ok=True)
    flags = [
        "-std=c++20",
        "-g1",
        "-fPIC",
        "-shared",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
    ]
    torch_flags = [f"-isystem{home / 'include'}", f"-L{home / 'lib'}", "-lc10", "-ltorch_cpu"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, SOURCE, "-o", BUILT, *torch_flags], check=True)

lib = ctypes.CDLL(str(BUILT))
lib.render_background.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
lib.launch_subtract.argtypes = [ctypes.c_void_p, ctypes.c_int64]
