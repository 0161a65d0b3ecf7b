"""Prints the versions and devices here as JSON. It runs as a program, so that its caller need not import torch."""

from __future__ import annotations

import ctypes
import json
import platform
import sys


def driver_version() -> str:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def main() -> None:
    try:
        import torch
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}".splitlines()[0])
    versions = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    devices = {"cpu": platform.machine()}
    if torch.version.cuda and torch.cuda.is_available():
        versions["CUDA driver"] = driver_version()
        devices |= {f"cuda:{index}": torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())}
    print(json.dumps({"versions": versions, "devices": devices}))


if __name__ == "__main__":
    main()
