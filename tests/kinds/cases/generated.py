"""What torch generated is never the culprit, and what the user wrote is, whatever the folders are called."""

import ctypes
import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from support import build
from support.cases import faulty
from torch._inductor.codecache import PyCodeCache

EXTENSION = build.build("my_inductor.c", "cc", build.PYTHON_HEADERS)
CLEAR = "def clear(x, size):\n    ctypes.memset(x.data_ptr(), 0, size)\n"


def generate(source):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.getcwd())
    return PyCodeCache.load(f"import ctypes\n{source}")


def project():
    folder = Path(tempfile.mkdtemp(prefix="torchinductor_", dir=os.getcwd()))
    sys.path.insert(0, str(folder))
    return folder


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[10] tensor")
def module_in_the_users_cache_folder(fixed):
    generate(CLEAR).clear(torch.ones(10), 40 if fixed else 44)  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[10] tensor")
def launcher_built_from_a_string(fixed):
    module = generate(f"exec({CLEAR!r})\ndef call(x, size):\n    clear(x, size)\n")
    module.call(torch.ones(10), 40 if fixed else 44)  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[10] tensor")
def project_in_a_folder_of_that_name(fixed):
    def clear(x, size):
        ctypes.memset(x.data_ptr(), 0, size)  # CULPRIT

    copy = shutil.copy(__file__, project())
    clear.__code__ = clear.__code__.replace(co_filename=copy)
    clear(torch.ones(10), 40 if fixed else 44)


@faulty("out-of-bounds-write", "my_inductor.clear wrote just past the end of a float32[10] tensor")
def extension_of_that_name(fixed):
    shutil.copy(EXTENSION, project())
    x = torch.ones(10)
    importlib.import_module("my_inductor").clear(x.data_ptr(), 40 if fixed else 44)  # CULPRIT
