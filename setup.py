"""Builds the native core. Everything else is in pyproject.toml."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

NATIVE = Path("src/tensorsan/native")
HAS_CORE = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")

# Reaches the Python processes below `tensorsan run` that were started with a PYTHONPATH of their own.
START_HOOK = 'import os; "TENSORSAN_RUN" in os.environ and __import__("tensorsan.boot").boot.boot()\n'

core = Extension(
    "tensorsan.watch._core",
    sources=sorted(str(path) for path in NATIVE.glob("*.c")),
    depends=sorted(str(path) for path in NATIVE.glob("*.h")),
    define_macros=[("_GNU_SOURCE", "1")],
    libraries=["dl", "pthread"],
    # torch's exceptions unwind through the hooks.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-Wall",
        "-Wextra",
        "-fvisibility=hidden",
        "-fexceptions",
        "-fno-strict-aliasing",
    ],
)

# Needs neither CUDA nor torch to build. Without a C++ compiler it is left out, and reports say so.
cuda = Extension(
    "tensorsan.watch.cuda._backend",
    sources=sorted(str(path) for path in NATIVE.glob("cuda/*.cpp")),
    depends=sorted(str(path) for path in NATIVE.glob("**/*.h")),
    libraries=["dl", "pthread"],
    extra_compile_args=[
        "-std=gnu++17",
        "-O2",
        "-g1",
        "-Wall",
        "-Wextra",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",
    ],
    optional=True,
)


class BuildWithStartHook(build_py):
    def run(self) -> None:
        super().run()
        if HAS_CORE and not self.editable_mode:
            Path(self.build_lib, "tensorsan.pth").write_text(START_HOOK)


setup(ext_modules=[core, cuda] if HAS_CORE else [], cmdclass={"build_py": BuildWithStartHook})
