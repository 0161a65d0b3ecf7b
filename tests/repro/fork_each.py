"""Runs each case in a fork of one recorded process, and prints the forks' ids."""

import ctypes
import os
import sys

import cffi
import numpy as np
import torch
from support import build

NAMES = {"ctypes": ctypes, "cffi": cffi, "np": np, "torch": torch}
NAMES |= {"plain": build.plain(), "bound": build.extension(), "typed": build.cython_module()}

for path in sys.argv[1:]:
    if pid := os.fork():
        os.waitpid(pid, 0)
        print(pid, flush=True)
    else:
        with open(path) as file:
            exec(compile(file.read(), path, "exec"), NAMES)
        sys.exit()
