"""Fuzzes the ELF and fat-binary readers with atheris: `make fuzz-doctor`. The arguments are libFuzzer's."""

import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import atheris
from builders import CUB, HIDE, build, container, with_gpu_code

with atheris.instrument_imports(include=["tensorsan.libraries"]):
    from tensorsan.libraries import fatbin
    from tensorsan.libraries.library import Library, read_facts
    from tensorsan.libraries.sources import Source, Unreadable


class MemorySource(Source):
    def __init__(self, data):
        self.data, self.size = data, len(data)

    def opened(self):
        return nullcontext()

    def _read(self, offset, count):
        return self.data[offset : offset + count]


def read(data):
    source = MemorySource(data)
    try:
        if data.startswith(b"\x7fELF"):
            fatbin.describe(fatbin.targets(Library("fuzz.so", source, read_facts(source), lambda: None).gpu_code))
        else:
            fatbin.read_gpu_code(source, 0, len(data))
    except Unreadable:
        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as seeds:
        section = container((2, 75, 0), (1, 90, 0x100000)) + bytes(8) + container((2, 100, 0x200000))
        Path(seeds, "fatbin").write_bytes(section)
        with_gpu_code(Path(seeds, "gpu"), section)
        for style in ("gnu", "sysv"):
            small = "-Wl,-z,noseparate-code,-z,norelro,-s,--default-symver,-soname,liba.so,-rpath,$ORIGIN"
            build(Path(seeds, style), CUB, HIDE, small, f"-Wl,--hash-style={style}")
        atheris.Setup([*sys.argv, seeds], read)
        atheris.Fuzz()
