"""Small bugs of every kind by many routes, their fixed twins, and legal programs that look like them."""

import pytest
from cuda_harness import SCENARIOS, assert_clean, assert_named, needs_two_gpus, run_each, scenarios_in

BUGS, LEGAL = SCENARIOS / "bugs.py", SCENARIOS / "legal.py"
KINDS = scenarios_in(BUGS)
CORRECT = {name: [BUGS, name, "--fixed"] for name in KINDS} | {name: [LEGAL, name] for name in scenarios_in(LEGAL)}


@pytest.fixture(scope="module")
def faulty():
    return run_each({name: [BUGS, name] for name in KINDS}, ["--keep-going"])


@pytest.fixture(scope="module")
def plain():
    return run_each(CORRECT)


@pytest.fixture(scope="module")
def watched():
    return run_each(CORRECT, ["--keep-going"])


@pytest.mark.parametrize("name", KINDS)
def test_the_bug_is_named(name, faulty):
    if name.startswith("second_gpu"):
        needs_two_gpus()
    assert_named(faulty[name], KINDS[name], BUGS)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_left_alone(name, watched, plain):
    if name.startswith("second_gpu"):
        needs_two_gpus()
    assert_clean(watched[name], plain[name])


def test_a_skipped_check_is_counted(watched):
    gaps = watched["addresses_of_many_rows"].unchecked
    assert any("more than 16 views" in gap["why"] for gap in gaps), gaps
