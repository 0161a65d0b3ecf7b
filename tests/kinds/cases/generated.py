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
scratch = tempfile.TemporaryDirectory()


def generate(source):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch.name)
    return PyCodeCache.load(f"import ctypes\n{source}")


def project():
    folder = Path(tempfile.mkdtemp(prefix="torchinductor_", dir=scratch.name))
    sys.path.insert(0, str(folder))
    return folder


@faulty("out-of-bounds-write")
def module_in_the_users_cache_folder(fixed):
    generate(CLEAR).clear(torch.ones(10), 40 if fixed else 44)  # CULPRIT


@faulty("out-of-bounds-write")
def launcher_built_from_a_string(fixed):
    module = generate(f"exec({CLEAR!r})\ndef call(x, size):\n    clear(x, size)\n")
    module.call(torch.ones(10), 40 if fixed else 44)  # CULPRIT


@faulty("out-of-bounds-write")
def project_in_a_folder_of_that_name(fixed):
    blank = "\n" * sys._getframe().f_lineno  # Puts the module's call on the next line's number.
    (project() / "helper.py").write_text(f"{blank}def clear(f, x, size): f(x.data_ptr(), 0, size)")  # CULPRIT
    importlib.import_module("helper").clear(ctypes.memset, torch.ones(10), 40 if fixed else 44)


@faulty("out-of-bounds-write", "my_inductor.clear")
def extension_of_that_name(fixed):
    shutil.copy(EXTENSION, project())
    x = torch.ones(10)
    importlib.import_module("my_inductor").clear(x.data_ptr(), 40 if fixed else 44)  # CULPRIT
