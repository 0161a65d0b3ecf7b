"""Use after free on memory from malloc and new, whichever Python runs and whichever library supplies them."""

import json
import shutil
import site
import sys
from pathlib import Path

import pytest
from support import build
from support.programs import execute, sanitized, write

PROGRAM = """
    import ctypes, sys, torch

    def over(address):
        return torch.frombuffer((ctypes.c_float * 1024).from_address(address), dtype=torch.float32).fill_(1)

    def freed_by(library, make, free):
        getattr(library, make).restype = ctypes.c_void_p
        address = getattr(library, make)(4096)
        tensor = over(address)
        assert tensor.sum() == 1024
        getattr(library, free)(ctypes.c_void_p(address))
        return tensor

    def of_a_dead_array():
        array = (ctypes.c_float * 1024)()
        return over(ctypes.addressof(array))

    own, installed = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
    freed_by(ctypes.CDLL(None), "malloc", "free").sum()
    of_a_dead_array().sum()
    freed_by(own, "by_malloc", "by_free").sum()
    freed_by(own, "by_new", "by_delete").sum()
    freed_by(installed, "by_malloc", "by_free").sum()
    for _ in range(100):  # Pushes them all out, to be really freed.
        freed_by(own, "by_new", "by_delete"), of_a_dead_array()
    print("done")
"""
ALL_FOUND = [("use-after-free", line) for line in range(19, 24)]


def owner():
    return build.build("owner.cpp", "c++", "-fno-builtin")


@pytest.fixture
def command(tmp_path):
    (tmp_path / "lib").mkdir()
    return "--keep-going", write(tmp_path, PROGRAM), owner(), shutil.copy(owner(), tmp_path / "lib")


def other_malloc(*flags):
    return str(build.build("other_malloc.cpp", "c++", "-fno-builtin", *flags))


def test_under_a_python_that_is_not_position_independent(tmp_path, command):
    system = Path("/usr/bin/python{}.{}".format(*sys.version_info))
    if not system.exists() or system.read_bytes()[16] != 2:  # ELF's e_type is ET_EXEC.
        pytest.skip("needs such a Python of this version, as Debian has")
    assert execute([system, "-m", "venv", "--without-pip", "system"], tmp_path).code == 0
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
    write(tmp_path, "".join(lines), f"system/lib/{system.name}/site-packages/packages.pth")
    run = execute([tmp_path / "system/bin/python", "-m", "tensorsan", "run", "--json", "r.json", *command], tmp_path)
    run.report = json.loads((tmp_path / "r.json").read_text())
    assert (run.out, run.places) == ("done\n", ALL_FOUND), run.err


def test_with_another_malloc(tmp_path, command):
    run = sanitized(tmp_path, *command, LD_PRELOAD=other_malloc("-DKNOWS_SIZES"))
    assert (run.out, run.places) == ("done\n", ALL_FOUND), run.err
    assert "malloc" not in run.unchecked


def test_a_malloc_that_cannot_be_watched_is_listed(tmp_path):
    run = sanitized(tmp_path, write(tmp_path, "import torch; print(torch.ones(3).sum())"), LD_PRELOAD=other_malloc())
    assert (run.code, run.out) == (0, "tensor(3.)\n"), run.err
    assert "use after free on memory from malloc and new" in run.unchecked
