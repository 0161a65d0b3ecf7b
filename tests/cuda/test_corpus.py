"""Whole programs with one bug each, their fixed twins, and legal programs."""

import ast

import pytest
from cuda_harness import HERE, assert_clean, assert_named, run_each


def expected_kinds(script):
    line = next(line for line in script.read_text().splitlines() if line.startswith("EXPECT = "))
    return ast.literal_eval(line.partition("= ")[2])


SCRIPTS = {script.stem: script for script in sorted((HERE / "cases").glob("[!_]*.py"))}
BUGS = [name for name, script in SCRIPTS.items() if expected_kinds(script)]
CORRECT = {name: [script, "--fixed"] for name, script in SCRIPTS.items()}
# What needs no operator to be watched.
SEEN_IN_LIGHT_MODE = [name for name in BUGS if name.startswith(("oob", "uaf_same", "wild", "wrong_device", "launch"))]


@pytest.fixture(scope="module")
def plain():
    return run_each(CORRECT)


@pytest.fixture(scope="module", params=[[], ["--light"], ["--exact"]], ids=["default", "light", "exact"])
def options(request):
    return request.param


@pytest.fixture(scope="module")
def faulty(options):
    names = SEEN_IN_LIGHT_MODE if "--light" in options else BUGS
    return run_each({name: [SCRIPTS[name]] for name in names}, ["--keep-going", *options])


@pytest.fixture(scope="module")
def correct(options):
    return run_each(CORRECT, options)


def test_every_bug_is_named(faulty, options):
    for name, outcome in faulty.items():
        if name == "wrong_device_no_guard" and "needs two GPUs" in outcome.stdout:
            continue
        at_a_fence = ["wild-access"] * ("--exact" in options and name.startswith("oob_write"))
        assert_named(outcome, expected_kinds(SCRIPTS[name]) + at_a_fence, SCRIPTS[name])


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_correct_program_is_left_alone(name, correct, plain):
    assert_clean(correct[name], plain[name])
