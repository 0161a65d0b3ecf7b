"""After an error, `run` ends a program that would wait for ever, and none that has good reason to go on."""

import pytest
from support.programs import plain, write

# `tensorsan`, without the seconds that a program has to end by itself.
IMPATIENT = """
import sys
from tensorsan.cli.main import main
from tensorsan.runner import stopping
stopping.NOTICE_SECONDS = 0
sys.exit(main())
"""
START = """
import ctypes, multiprocessing, numpy, tensorsan, time
def overrun(count=4096):
    x = numpy.zeros(16, "float32")
    ctypes.memset(x.ctypes.data, 1, count)
"""


def run(project, *words, **extra):
    return plain(project, "-c", IMPATIENT, "run", *words, **extra)


@pytest.mark.parametrize(("options", "before"), [(["--pdb"], ""), ([], "with tensorsan.enable(): pass")])
def test_a_pool_does_not_wait_for_its_stopped_worker(project, options, before):
    program = write(project, f"{START}{before}\nmultiprocessing.get_context('fork').Pool(1).map(overrun, [4096])")
    done = run(project, *options, program)
    assert done.code == 66 and done.err.endswith("the program was stopped (exit code 66)\n")
    assert done.err.count("error[") == 1


def test_the_debuggers_prompt_may_wait(project):
    done = run(project, "--pdb", write(project, f"{START}overrun()"), stdin="p time.sleep(1) or count * 2\n")
    assert done.code == 66 and "8192" in done.out


def test_an_error_raised_in_a_regions_worker_may_be_caught(project):
    source = f"""{START}
if __name__ == "__main__":
    try:
        with tensorsan.enable(), multiprocessing.get_context("spawn").Pool(1) as pool: pool.map(overrun, [4096])
    except tensorsan.Found:
        time.sleep(1)
        print("went on")"""
    done = run(project, write(project, source))
    assert (done.code, done.out) == (66, "went on\n")


def test_pytest_goes_on_below_run_and_takes_its_options(project):
    source = f"""{START}
def test_spawned():
    with multiprocessing.get_context("spawn").Pool(1) as pool: pool.map(overrun, [4096])
def test_ignored():
    x = numpy.zeros(3, "uint8")
    ctypes.string_at(x.ctypes.data, 8)  # Only --exact sees it.
    time.sleep(1)"""
    test = write(project, source, "test_it.py")
    done = run(project, "--exact", "--ignore", "out-of-bounds-read", "-m", "pytest", "--tensorsan", test)
    assert "1 failed, 1 passed" in done.out and "FAILED test_it.py::test_spawned" in done.out
    assert done.code == 66 and done.err.endswith("tensorsan: 1 error, 1 suppressed\n")


def test_pytest_spells_out_control_characters(project):
    done = plain(project, "-m", "pytest", "--tensorsan-baseline=\x1b[2J")
    assert done.code == 4 and "no baseline \\x1b[2J" in done.err


@pytest.mark.parametrize("size", [16, 4])  # The second leaves a redzone in front of the guard.
def test_one_overrun_counts_once_if_the_program_goes_on(project, size):
    source = f"import ctypes, numpy\nx = numpy.zeros({size}, 'float32')\nctypes.memset(x.ctypes.data, 1, 68)"
    done = run(project, "--keep-going", write(project, source))
    assert done.code == 66 and "out-of-bounds-write" in done.err and "2 times" not in done.err
