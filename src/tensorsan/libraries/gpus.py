"""Asks the driver which GPUs this machine has."""

from __future__ import annotations

import subprocess
import sys

from tensorsan.libraries.fatbin import parse_gpu

# In a process of its own, because starting the driver can hang or crash. 75 and 76 are the compute capability's
# major and minor number among the device attributes.
_ASK_DRIVER = """
import ctypes
cuda, count, device, major, minor = ctypes.CDLL("libcuda.so.1"), *(ctypes.c_int() for _ in range(4))
assert not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count))
for ordinal in range(count.value):
    assert not cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    assert not cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, device)
    assert not cuda.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
    print(f"{major.value}.{minor.value}")
"""


def present() -> list[int]:
    """The architectures of the visible NVIDIA GPUs, such as 86. Empty where there is no GPU or no driver."""
    for command in (
        [sys.executable, "-I", "-S", "-c", _ASK_DRIVER],
        ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"],
    ):
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True)
        except (OSError, subprocess.SubprocessError):
            continue
        return sorted(set(filter(None, map(parse_gpu, done.stdout.decode(errors="replace").splitlines()))))
    return []
