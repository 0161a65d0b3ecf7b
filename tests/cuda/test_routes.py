"""Every route by which a program reaches CUDA is seen, or said to be unchecked."""

import importlib.util
import os
import re
import subprocess

import ptx
import pytest
from cuda_harness import HERE, SCENARIOS, assert_named, python, run_each, scenarios_in

ENTRANCES, WARM = SCENARIOS / "entrances.py", SCENARIOS / "warm.py"
SCENES = scenarios_in(ENTRANCES)
KINDS = {name: kinds for name, kinds in SCENES.items() if kinds}
CORRECT = [*KINDS, *(name for name in SCENES if name.startswith("legal"))]
WARM_ROUTES = [name for name in scenarios_in(WARM) if name != "cffi_function" or importlib.util.find_spec("cffi")]

# The driver's functions that run, move or order work, or that show that kernels have variables.
DOES_WORK = re.compile(
    r"cu(Launch|Memcpy|Memset|GetProcAddress|MemFree(Host)?:|Wait|CtxSynchronize|DevicePrimaryCtxReset"
    r"|(Module|Library)Get(Global|Managed)|Event(Record|Query|Synchronize|Destroy|Elapsed)"
    r"|Stream(Create|Destroy|Query|Synchronize|Wait|Batch|AddCallback|BeginCapture|EndCapture)"
    r"|Graph(Launch|Instantiate|Destroy|Exec(Destroy|Update)|(Exec)?(Kernel|Memcpy|Memset)?NodeSetParams))"
)


@pytest.fixture(scope="module")
def faulty():
    return run_each({name: [ENTRANCES, name] for name in KINDS}, ["--keep-going"])


@pytest.fixture(scope="module")
def correct():
    return run_each({name: [ENTRANCES, name, "--fixed"] for name in CORRECT}, ["--keep-going"])


@pytest.fixture(scope="module")
def warm():
    return run_each({(name, *twin): [WARM, name, *twin] for name in WARM_ROUTES for twin in ([], ["--fixed"])})


def gaps_of(outcomes):
    return [f"{gap['what']}: {gap['why']}" for gap in next(iter(outcomes.values())).unchecked]


@pytest.mark.parametrize("name", KINDS)
def test_the_bug_is_named(name, faulty):
    assert_named(faulty[name], KINDS[name], ENTRANCES)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_left_alone(name, correct):
    assert "cudasim: skipped" not in correct[name].stderr
    assert (correct[name].code, correct[name].findings, correct[name].notes) == (0, [], []), correct[name].stderr


def test_the_caller_of_a_second_runtime_is_named(faulty):
    assert faulty["second_shared_runtime"].findings[0]["native"]["library"].endswith("/second.so")


def test_only_what_cannot_be_seen_is_unchecked(faulty, correct):
    assert not [gap for gap in gaps_of(faulty) if re.search("order of streams|arguments of|looked up", gap)]
    for words in ("vendored.so, and the order of streams", "refused launches", "arguments of some kernel launches"):
        assert any(words in gap for gap in gaps_of(correct)), gaps_of(correct)


@pytest.mark.parametrize("name", WARM_ROUTES)
def test_a_route_that_was_used_before_watching_began(name, warm):
    for outcome in (warm[name,], warm[name, "--fixed"]):
        assert outcome.code == 0 and "cudasim: skipped" not in outcome.stderr, outcome.stderr


def test_addresses_that_were_fetched_before_torch_was_imported():
    command = ["-m", "tensorsan", "run", HERE / "programs" / "driver_bound_early.py"]
    faulty, fixed = python(*command), python(*command, "--fixed")
    assert faulty.returncode == 66 and "[wrong-stream]" in faulty.stderr and "# CULPRIT" in faulty.stderr
    assert fixed.returncode == 0, fixed.stderr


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


def test_the_descriptions_of_copies_agree_with_cudas(tmp_path):
    command = ["nvcc", "-std=c++17", "-c", f"-I{ptx.SOURCE.parent}", HERE / "checks" / "copy_types_check.cpp"]
    subprocess.run([*command, "-o", tmp_path / "out.o"], check=True)
