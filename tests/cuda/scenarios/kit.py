"""Builds and loads the native code of the scenarios, and has what they share. Run it to build ahead of time."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).parent
FIXED = "--fixed" in sys.argv


@functools.cache
def build_library(name, *sources, with_torch=False):
    key = hashlib.sha256(torch.__version__.encode() + b"".join(source.read_bytes() for source in sources))
    folder = Path(tempfile.gettempdir(), f"tensorsan-scenarios-{os.getuid()}-{key.hexdigest()[:16]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists():
            home = Path(torch.__file__).parent
            flags = ["-std=c++20", "-O1", "-arch=sm_80", "-cudart", "shared", "-shared", "-Xcompiler", "-fPIC"]
            libraries = [f"-I{home}/include", f"-L{home}/lib", "-lc10", "-lc10_cuda", "-ltorch_cpu"] * with_torch
            env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            subprocess.run(["nvcc", *flags, *sources, *libraries, "-o", folder / "new.so"], check=True, env=env)
            (folder / "new.so").rename(folder / name)
    return str(folder / name)


def build():
    return build_library("libimagekit.so", HERE / "imagekit.cu", HERE / "operators.cpp", with_torch=True)


def load(path, source):
    """Every argument and result is 64 bits wide."""
    lib = ctypes.CDLL(path)
    exported = source.read_text().partition('extern "C"')[2]
    for result, name, parameters in re.findall(r"^(void \*|void |int64_t )(\w+)\(([^)]*)\)", exported, re.MULTILINE):
        function = getattr(lib, name)
        function.restype = None if result == "void " else ctypes.c_int64
        function.argtypes = [
            ctypes.c_void_p if "*" in p or "Stream" in p else ctypes.c_int64 for p in parameters.split(",") if p
        ]
    return lib


def library():
    torch.ops.load_library(build())
    return load(build(), HERE / "imagekit.cu")


def peer_library(name):
    source = HERE.parent / "native" / "peerkit.cu"
    return load(build_library(name, source), source)


def stream():
    return torch.cuda.current_stream().cuda_stream


def ramp(*shape, device="cuda", dtype=torch.float32):
    return torch.arange(1, torch.Size(shape).numel() + 1, dtype=dtype, device=device).view(shape)


def zeros(*shape, **options):
    return torch.zeros(shape, **{"device": "cuda", **options})


def expect(*kinds):
    """Marks a bug with the kinds that are right for it. "KIND:note" asks for a note. Tests read the source."""
    return lambda scenario: scenario


def main(scenarios):
    result = scenarios[sys.argv[1]]()
    print(result.tolist() if isinstance(result, torch.Tensor) else result)


if __name__ == "__main__":
    build(), peer_library("libpeerkit.so"), peer_library("libnccl_like.so")
