"""Each detector's faulty cases, their fixed twins and its legal look-alikes. See support/cases.py."""

import functools
from pathlib import Path

import pytest
from support.cases import judge, read_cases, run_cases

FILES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.py"))}
SETUPS = {
    "default": {},
    "light": {"modes": ["light"]},
    "exact": {"modes": ["exact"]},
    "keep-going": {"modes": ["keep_going"]},
    "markers": {"environment": {"TENSORSAN_MAX_MAPPINGS": "0"}},
    "no-markers": {"environment": {"TENSORSAN_GUARD_MARKERS": "0"}},
}
# What the allocator alone can see must be seen in every setup.
RUNS = [(file, "default") for file in FILES] + [("allocator", setup) for setup in SETUPS if setup != "default"]
CASES = [
    pytest.param(file, setup, case, id=f"{file}-{case.name}-{setup}", marks=pytest.mark.xdist_group(f"{file}-{setup}"))
    for file, setup in RUNS
    for case in read_cases(FILES[file])
]


@functools.cache
def outcomes(file, setup):
    return run_cases(FILES[file], **SETUPS[setup])


def kernel_has_markers():
    import mmap

    try:
        mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE).madvise(102)
    except OSError:
        return False
    return True


@pytest.mark.parametrize(("file", "setup", "case"), CASES)
def test_case(file, setup, case):
    if setup == "markers" and (not kernel_has_markers() or "far" in case.name):
        pytest.skip("needs MADV_GUARD_INSTALL, whose fences are narrow")
    judge(case, outcomes(file, setup), stops=setup != "keep-going")
