"""Builds the simulator for this Python's torch, unless it is cached, and prints the folder of its libraries."""

import collections
import concurrent.futures
import fcntl
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NATIVE = Path(__file__).resolve().parent / "native"
EXECUTOR = NATIVE / "ptx"
ROOT = Path(tempfile.gettempdir(), f"tensorsan-cudasim-{os.getuid()}")
FLAGS = ["-std=c++20", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-deprecated-declarations"]
NOT_DRIVER = {"runtime.cpp", "nvml.cpp", "operators.cpp"}


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@functools.cache
def toolkit_headers():
    if not shutil.which("nvcc"):
        sys.exit("cudasim: needs nvcc on PATH, for CUDA's headers")
    return re.search(r'INCLUDES="-I([^"]+)"', output_of("nvcc", "-dryrun", "-x", "cu", "-c", os.devnull))[1]


def compile_library(folder, name, sources, options=(), linking=()):
    def compile_source(source):
        target = folder / f"{source.stem}.o"
        subprocess.run(["g++", *FLAGS, *options, "-c", source, "-o", target], check=True, stdout=sys.stderr)
        return target

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_source, sources))
    command = ["g++", "-shared", *objects, *linking, f"-Wl,-soname,{name}", "-o", folder / name]
    subprocess.run(command, check=True, stdout=sys.stderr)
    for target in objects:
        target.unlink()


def executor_options():
    """Each operation is rounded by itself, so the results are the same with and without the wider vectors."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    vectors = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"] if features >= {"avx2", "fma", "bmi1", "bmi2"} else []
    arithmetic = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    return ["-O2", "-fvect-cost-model=dynamic", "-fno-semantic-interposition", *arithmetic, *vectors]


def build_executor(folder):
    sources = sorted(EXECUTOR.glob("*.cpp"))
    compile_library(folder, "libcudasim_ptx.so", sources, executor_options(), ["-Wl,-Bsymbolic"])


def executor():
    return cached(build_executor, EXECUTOR.iterdir(), str(executor_options()))


def write_exports(path, names):
    """Defines each function of the real library, as a weak refusal or as its plain form on the per-thread stream."""
    plain = {name: re.sub(r"_pt(sz|ds)$", "", name) for name in sorted(names)}
    lines = [f'#include "{NATIVE}/exports.h"']
    lines += [f"REFUSED({name})" for name in sorted(set(plain.values()))]
    lines += [f"PER_THREAD({name}, {base})" for name, base in plain.items() if name != base]
    path.write_text("\n".join([*lines, ""]))
    return path


def entry_points():
    """Each form of each driver function: its name, the version that brought it, its stream suffix and its symbol."""
    typedefs = Path(toolkit_headers(), "cudaTypedefs.h").read_text()
    found = re.findall(r"\*\s*PFN_(cu\w+?)_v(\d+)(_ptsz|_ptds|)\)", typedefs)
    forms = sorted({(name, int(version), suffix) for name, version, suffix in found})
    revisions = collections.Counter()
    for name, version, suffix in forms:
        revisions[name] += not suffix
        yield name, version, suffix, name + (f"_v{revisions[name]}" if revisions[name] > 1 else "") + suffix


def build_cuda(folder, torch):
    entries = list(entry_points())
    rows = [f'{{"{name}", {since}, {int(bool(suffix))}, "{symbol}"}},\n' for name, since, suffix, symbol in entries]
    (folder / "entry_points.inc").write_text("".join(rows))
    declarations = output_of("g++", "-E", "-x", "c++", f"{toolkit_headers()}/cuda.h")
    names = {*re.findall(r"CUresult\s+(cu\w+)\s*\(", declarations), *(symbol for *_, symbol in entries)}
    exports = write_exports(folder / "driver.cpp", names)
    sources = sorted(path for path in NATIVE.glob("*.cpp") if path.name not in NOT_DRIVER)
    versions = folder / "driver.map"
    versions.write_text("{ global: cu*; local: *; };\n")
    options = ["-O1", "-g1", "-isystem", toolkit_headers()]
    (ROOT / "jit").mkdir(exist_ok=True)
    own = [f"-I{folder}", f'-DPTXAS="{shutil.which("ptxas")}"', f'-DJIT_CACHE="{ROOT / "jit"}"']
    linking = ["-pthread", f"-Wl,-Bsymbolic,--version-script={versions}", f"-L{executor()}", "-lcudasim_ptx"]
    compile_library(folder, "libcuda.so.1", [*sources, exports], [*options, *own], linking)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")

    symbols = output_of("nm", "-D", "--defined-only", torch.parent / "nvidia/cu13/lib/libcudart.so.13")
    exports = write_exports(folder / "runtime_exports.cpp", set(re.findall(r" T (\w+)", symbols)))
    versions = folder / "runtime.map"
    # sigaction and pthread_exit are left without a version, so that they answer to libc's.
    versions.write_text("libcudart.so.13 { global: cuda*; __cuda*; local: _Z*; };\n")
    linking = [f"-Wl,--version-script={versions}", "-Wl,-Bsymbolic", f"-L{folder}", "-lcuda"]
    compile_library(folder, "libcudart.so.13", [NATIVE / "runtime.cpp", exports], options, linking)
    compile_library(folder, "libnvidia-ml.so.1", [NATIVE / "nvml.cpp"], options)


def build_operators(folder, torch):
    linking = [f"-L{torch}/lib", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    options = ["-O1", "-isystem", toolkit_headers(), "-isystem", torch / "include"]
    compile_library(folder, "libcudasim_operators.so", [NATIVE / "operators.cpp"], options, linking)


def cached(build, sources, setting):
    """The folder that `build` filled from these sources."""
    key = hashlib.sha256(setting.encode())
    for source in sorted([Path(__file__), *sources]):
        key.update(source.read_bytes())
    ROOT.mkdir(mode=0o700, exist_ok=True)
    if ROOT.stat().st_uid != os.getuid():
        sys.exit(f"cudasim: {ROOT} belongs to another user")
    folder = ROOT / key.hexdigest()[:20]
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=ROOT) as scratch:
                # As a driver does, it lies in a "lib". tensorsan would take it for the user's own code elsewhere.
                Path(scratch, "new", "lib").mkdir(parents=True)
                build(Path(scratch, "new", "lib"))
                Path(scratch, "new").rename(folder)
    return folder / "lib"


def main():
    spec = importlib.util.find_spec("torch")
    torch = Path(spec.origin).parent if spec else None
    if not torch or not (torch.parent / "nvidia/cu13/lib/libcudart.so.13").exists():
        sys.exit(f"cudasim: {sys.executable} needs a torch that was built for CUDA 13")
    # The operators and the executor take longest to compile, so each is cached by itself.
    version = (torch / "version.py").read_text()
    operators = [NATIVE / "operators.cpp", NATIVE / "cudasim.h"]
    rest = [*set(NATIVE.iterdir()) - {NATIVE / "operators.cpp", EXECUTOR}, EXECUTOR / "ptx.h"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        folders = [
            pool.submit(cached, functools.partial(build, torch=torch), sources, version)
            for build, sources in ((build_cuda, rest), (build_operators, operators))
        ]
        print(executor(), *(folder.result() for folder in folders), sep=":")


if __name__ == "__main__":
    main()
