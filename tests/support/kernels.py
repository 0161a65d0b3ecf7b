"""Loads a C file of native/ through ctypes. Every pointer is a `void *`, and every other argument a 64-bit integer."""

import ctypes
import re

from support import build

RESULTS = {"void": None, "double": ctypes.c_double, "int64_t": ctypes.c_int64}


def load(source):
    library = ctypes.CDLL(str(build.build(source, "cc", "-g", "-pthread", "-fno-builtin")))
    pattern = r"^(void|double|int64_t) (\w+)\((.*?)\)"
    for result, name, parameters in re.findall(pattern, (build.NATIVE / source).read_text(), re.MULTILINE):
        function = getattr(library, name)
        function.argtypes = [ctypes.c_void_p if "*" in kind else ctypes.c_int64 for kind in parameters.split(",")]
        function.restype = RESULTS[result]
    return library
