"""Builds the parts of the core that need no Python under the compiler's sanitizers, once for each session."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tensorsan.wire import parse_event

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NATIVE = ROOT / "src/tensorsan/native"
FLAGS = ["-std=gnu11", "-O1", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing", "-pthread"]
# harness/fakes.c stands in for whatever else these call.
CORE = [
    *["base/*.c", "memory/*.c", "detect/**/*.c"],
    *(f"os/{name}.c" for name in ["confine", "heap", "libraries", "patch", "sandbox", "stack", "untouched"]),
    "os/watchpoint.c",
    *(f"context/{name}.c" for name in ["forward", "threads"]),
    *(f"log/{name}.c" for name in ["events", "logfile", "records"]),
    *(f"call/{name}.c" for name in ["device", "escapes", "foreign", "operands", "overlaps", "sampling", "writers"]),
    *(f"pipeline/{name}.c" for name in ["blocks", "foreign_call", "operator_call"]),
]
OPTIONS = {
    # The core keeps pointers in mapped tables, where the search for leaks does not look. It also tells a dead stack
    # frame by its address, so frames have to stay on the stack.
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    # A suppression can match the earlier of two accesses only while its stack is in the history.
    "TSAN_OPTIONS": f"halt_on_error=1:history_size=7:suppressions='{HERE / 'races_by_design.txt'}'",
}


def find(folder, patterns):
    found = [sorted(folder.glob(pattern)) for pattern in patterns]
    assert all(found), [pattern for pattern, paths in zip(patterns, found, strict=True) if not paths]
    return [path for paths in found for path in paths]


class Sanitized:
    """Programs under one sanitizer, which share their object files."""

    def __init__(self, folder, sanitizer, scenarios):
        self.folder = folder
        self.compiler = ["cc", *FLAGS, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
        subprocess.run([sys.executable, ROOT / "scripts/schema_header.py", folder], check=True)
        # Older sanitizer runtimes cannot cope with today's address randomisation.
        fixed_addresses = ["setarch", platform.machine(), "-R"]
        self.prefix = fixed_addresses if subprocess.run([*fixed_addresses, "true"]).returncode == 0 else []
        self.harness = self.link("harness", ["harness/*.c", *scenarios], CORE)

    def compile(self, source):
        target = self.folder / "-".join(source.relative_to(ROOT).with_suffix(".o").parts)
        if not target.exists():
            headers = [f"-I{folder}" for folder in [NATIVE, self.folder, HERE, HERE / "harness"]]
            subprocess.run([*self.compiler, *headers, "-c", source, "-o", target], check=True)
        return target

    def link(self, name, own, core):
        with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
            objects = list(pool.map(self.compile, [*find(HERE, own), *find(NATIVE, core)]))
        subprocess.run([*self.compiler, *objects, "-ldl", "-o", self.folder / name], check=True)
        return self.folder / name

    def run(self, *command):
        environment = os.environ | OPTIONS
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True, timeout=300, env=environment)

    def play(self, scenario, argument="", exit_code=0):
        """Returns the events that a scenario has logged."""
        log = self.folder / "log"
        log.write_bytes(b"")
        done = self.run(self.harness, log, scenario, argument)
        assert (done.returncode, done.stderr) == (exit_code, ""), done.stderr
        return [parse_event(line) for line in log.read_bytes().splitlines()]


@pytest.fixture(scope="session")
def asan(tmp_path_factory):
    """With UBSan."""
    return Sanitized(tmp_path_factory.mktemp("asan"), "address,undefined", ["scenarios/*.c", "parts/*.c"])


@pytest.fixture(scope="session")
def tsan(tmp_path_factory):
    return Sanitized(tmp_path_factory.mktemp("tsan"), "thread", ["parts/threads.c"])
