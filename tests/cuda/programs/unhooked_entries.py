"""usage: unhooked_entries.py NAME:VERSION:FLAGS...   Prints those for which cuGetProcAddress gives no hook of ours."""

import ctypes
import sys

import torch  # noqa: F401

driver, libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
for entry in sys.argv[1:]:
    name, version, flags = entry.split(":")
    address, place = ctypes.c_void_p(), (ctypes.c_char_p * 4)()
    driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(address), int(version), ctypes.c_uint64(int(flags)), None)
    if not libc.dladdr(address, place) or b"_backend" not in place[0]:
        print(entry)
assert driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == 3, "CUDA was initialised"
