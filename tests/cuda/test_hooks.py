"""The hooks cover all of CUDA's functions that do work, and read their arguments as CUDA declares them."""

import os
import re
import subprocess

from cuda_harness import HERE, python

# The driver's functions that run, move or order work, or that show that kernels have variables.
DOES_WORK = re.compile(
    r"cu(Launch|Memcpy|Memset|GetProcAddress|MemFree(Host)?:|Wait|CtxSynchronize|DevicePrimaryCtxReset"
    r"|(Module|Library)Get(Global|Managed)|Event(Record|Query|Synchronize|Destroy|Elapsed)"
    r"|Stream(Create|Destroy|Query|Synchronize|Wait|Batch|AddCallback|BeginCapture|EndCapture)"
    r"|Graph(Launch|Instantiate|Destroy|Exec(Destroy|Update)|(Exec)?(Kernel|Memcpy|Memset)?NodeSetParams))"
)


def test_all_work_of_nvidias_static_runtime_has_a_hook(tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text('extern "C" int cudaFree(void*);\nint main() { cudaFree(nullptr); }\n')
    driver = HERE / "checks" / "recording_driver.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", driver, "-o", tmp_path / "libcuda.so.1"], check=True)
    subprocess.run(["nvcc", "-cudart", "static", source, "-o", tmp_path / "main"], check=True)
    env = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    fetched = subprocess.check_output([tmp_path / "main"], env=env, text=True).split()
    work = [entry for entry in fetched if DOES_WORK.match(entry)]
    assert len(work) > 100
    assert b"cudaErrorInvalidConfiguration" in (tmp_path / "main").read_bytes()  # By which such a runtime is known.

    done = python("-m", "tensorsan", "run", HERE / "programs" / "unhooked_entries.py", *work)
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr
