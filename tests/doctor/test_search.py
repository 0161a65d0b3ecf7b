"""Which files a load brings in, against what the real loader does."""

import itertools
import os
import subprocess
import sys

import pytest
from doctor.builders import build

from tensorsan.libraries.process import Process, Shelf

TAGS = {"rpath": "--disable-new-dtags", "runpath": "--enable-new-dtags"}
LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"


@pytest.fixture(scope="module")
def leaf(tmp_path_factory):
    return build(tmp_path_factory.mktemp("leaf") / "libleaf.so", "", "-Wl,-soname,libleaf.so")


@pytest.mark.parametrize(("top", "middle"), list(itertools.product(TAGS, [*TAGS, "neither"])))
def test_search_order(tmp_path, leaf, top, middle):
    def linked(path, dependency, tag, folder):
        search = [f"-Wl,{TAGS[tag]},-rpath,$ORIGIN/../{folder}"] if tag in TAGS else []
        return build(tmp_path / path, "", dependency, f"-Wl,-soname,{os.path.basename(path)}", *search)

    library = linked("own/libtop.so", linked("top/libmiddle.so", leaf, middle, "middle"), top, "top")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path / "variable")}
    copies = [tmp_path / folder / leaf.name for folder in ("top", "middle", "variable")]
    for present in itertools.product((False, True), repeat=len(copies)):
        for copy, is_there in zip(copies, present, strict=True):
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(leaf.read_bytes()) if is_there else copy.unlink(missing_ok=True)
        maps = subprocess.run([sys.executable, "-S", "-c", LOAD, library], env=environment, capture_output=True).stdout
        expected = [str(copy) for copy in copies if bytes(copy) in maps]
        found = Process(Shelf()).would_load(str(library), [environment["LD_LIBRARY_PATH"]])
        assert found == [str(library), str(tmp_path / "top/libmiddle.so"), *expected], present
