"""The kernels that have memory of their own, or that find addresses inside objects."""

import functools
from pathlib import Path

import torch

from support import build, kit


@functools.cache
def scratch(*flags):
    path = build.build("scratch.c", "cc", "-g", "-w", "-fopenmp", "-fno-builtin", "-fstack-protector-strong", *flags)
    return kit._load(path, "scratch.c")


@functools.cache
def loaded():
    home = Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    headers = [f"-isystem{home / 'include'}", f"-DFOR_TORCH_{torch.__version__.replace('.', '_')[:4]}"]
    libraries = [f"-L{home / 'lib'}", "-lc10", "-ltorch_cpu"]
    torch.ops.load_library(
        build.build("loaded.cpp", "c++", "-O0", "-g1", "-std=c++20", "-w", abi, *headers, *libraries)
    )
    return torch.ops.loaded


@functools.cache
def holders():
    return build._load(build.build("holders.c", "cc", "-w", build.PYTHON_HEADERS))
