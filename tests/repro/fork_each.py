"""Runs each case in a fork of one recorded process, and prints the forks' ids."""

import ctypes
import os
import sys

import cffi
import numpy as np
import torch
from support import build

from tensorsan.repro.aim import Aim
from tensorsan.watch.handlers import handlers

NAMES = {"ctypes": ctypes, "cffi": cffi, "np": np, "torch": torch}
NAMES |= {"plain": build.plain(), "bound": build.extension(), "typed": build.cython_module()}

for path, kind in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    if pid := os.fork():
        os.waitpid(pid, 0)
        print(pid, flush=True)
    else:
        handlers.on_stop.__self__.aim = Aim(kind)
        with open(path) as file:
            exec(compile(file.read(), path, "exec"), NAMES)
        sys.exit()
