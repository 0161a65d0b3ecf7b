"""Unwritten CUDA memory is reported where it does harm, and only there."""

import pytest
from cuda_harness import SCENARIOS, assert_clean, assert_named, run_each, scenarios_in

SCRIPT = SCENARIOS / "unwritten.py"
KINDS = scenarios_in(SCRIPT)
CORRECT = {name: [SCRIPT, name, "--fixed"] for name in KINDS}
FAULTY = {f"faulty {name}": [SCRIPT, name] for name, kinds in KINDS.items() if kinds}


@pytest.fixture(scope="module")
def watched():
    return run_each(CORRECT | FAULTY, ["--keep-going"])


@pytest.fixture(scope="module")
def plain():
    return run_each(CORRECT)


@pytest.mark.parametrize("name", FAULTY)
def test_the_first_line_that_computed_is_named(name, watched):
    assert_named(watched[name], ["uninitialized-read"], SCRIPT)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_left_alone(name, watched, plain):
    assert_clean(watched[name], plain[name])
