"""Checks `tensorsan doctor` against published wheels and against cuobjdump, and times it.

python benchmarks/doctor.py wheels FOLDER      downloads 1.3 GB into FOLDER, unless they are there
python benchmarks/doctor.py cuobjdump PATH...  compares the GPU code of every library; needs cuobjdump
python benchmarks/doctor.py time PATH...       times a scan that must find no error or warning
python benchmarks/doctor.py loads CODE         times what `run` spends on the libraries that CODE loads
"""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorsan.diagnose.loads import Loads
from tensorsan.libraries import fatbin
from tensorsan.libraries.scan import scan
from tensorsan.log import Log, read_log
from tensorsan.options import Options
from tensorsan.runner.command import program_environment

OLD_LINUX = "--python-version 3.8 --platform manylinux1_x86_64 --platform manylinux2014_x86_64"
NEW_LINUX = "--python-version 3.11 --platform manylinux_2_28_x86_64"


def doctor(*arguments):
    command = [sys.executable, "-m", "tensorsan", "doctor", *arguments, "--json", "-"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]


def download(folder, name, version, platform=OLD_LINUX):
    pattern = f"{name}-{version}-*.whl"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([*pip, *platform.split(), f"{name}=={version}"], check=True)
    return next(folder.glob(pattern))


def serious(findings, kind):
    return [finding for finding in findings if finding["kind"] == kind and finding["severity"] != "note"]


def check_wheels(folder):
    folder = Path(folder)
    torch = download(folder, "torch", "1.8.1")
    findings = doctor(torch, download(folder, "open3d", "0.13.0"), "--gpu", "sm_75")
    clashes = serious(findings, "library-clash")
    files = " ".join(path for clash in clashes for path in clash["libraries"])
    yield (
        "open3d 0.13.0 clashes with torch 1.8.1",
        [c["symbol"] for c in clashes] == ["_ZGVZN3cub11DeviceCountEvE5cache"],
    )
    yield "both libraries are named", "torch/lib/libtorch_cuda.so" in files and "open3d/cuda/pybind" in files
    yield "torch 1.8.1 has code for sm_75", not serious(findings, "missing-gpu-code")

    findings = doctor(torch, download(folder, "open3d", "0.12.0"), "--gpu", "sm_86")
    lacking = [finding["libraries"][0] for finding in serious(findings, "missing-gpu-code")]
    yield "open3d 0.12.0 does not clash", all(finding["kind"] != "library-clash" for finding in findings)
    yield "torch 1.8.1 has no code for sm_86", f"{torch}/torch/lib/libtorch_cuda.so" in lacking

    findings = doctor(sys.prefix, download(folder, "torchvision", "0.24.1", NEW_LINUX))
    yield "torchvision 0.24.1 does not fit the torch here", bool(serious(findings, "wrong-torch-build"))


def check_cuobjdump(*paths):
    for library in scan(paths)[0]:
        if library.gpu_code:
            # The headers, because --list-elf leaves the "f" off its file names.
            listing = subprocess.run(["cuobjdump", library.path], capture_output=True, text=True).stdout
            entries = re.findall(r"Fatbin (elf|ptx) code:\s+=+\s+arch = sm_(\w+)", listing)
            theirs = {f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in entries}
            ours = set(map(str, fatbin.targets(library.gpu_code)))
            yield f"{library.name} {sorted(ours - theirs) or ''} {sorted(theirs - ours) or ''}", ours == theirs


def check_time(*paths):
    seconds, findings = [], []
    for _ in range(5):
        start = time.perf_counter()
        findings = doctor(*paths, "--gpu", "sm_86")
        seconds.append(time.perf_counter() - start)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    median, cpu = statistics.median(seconds), (used.ru_utime + used.ru_stime) / len(seconds)
    yield f"{median:.1f} s ({cpu:.1f} s of CPU, {used.ru_maxrss >> 10} MB), within 10 s", median <= 10
    yield "no error or warning", all(finding["severity"] == "note" for finding in findings)


def check_loads(code):
    log = Log()
    subprocess.run([sys.executable, "-c", code], env=program_environment(log.path, Options()), check=True)
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for state, limit in (("empty", 2), ("filled", 0.1)):
            start = time.process_time()
            Loads().findings(read_log(log.path)[0], [], is_final=True)
            seconds = time.process_time() - start
            yield f"{seconds:.2f} s of CPU with the cache {state}, within {limit} s", seconds <= limit


if __name__ == "__main__":
    checks = {"wheels": check_wheels, "cuobjdump": check_cuobjdump, "time": check_time, "loads": check_loads}
    if len(sys.argv) < 3 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    results = []
    for claim, holds in checks[sys.argv[1]](*sys.argv[2:]):
        print("ok    " if holds else "FAILED", claim, flush=True)
        results.append(holds)
    sys.exit(0 if results and all(results) else 1)
