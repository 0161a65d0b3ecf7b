"""Small bugs of every kind by many routes, their fixed twins, and legal programs that look like them."""

import ast

import pytest
from cuda_harness import HERE, assert_clean, assert_named, needs_two_gpus, python, run_each

BUGS, LEGAL = HERE / "scenarios" / "bugs.py", HERE / "scenarios" / "legal.py"


def functions(script):
    return [node for node in ast.parse(script.read_text()).body if isinstance(node, ast.FunctionDef)]


KINDS = {f.name: [kind.value for kind in f.decorator_list[0].args] for f in functions(BUGS)}
CORRECT = {name: [BUGS, name, "--fixed"] for name in KINDS} | {f.name: [LEGAL, f.name] for f in functions(LEGAL)}


@pytest.fixture(scope="module", autouse=True)
def built():
    done = python(HERE / "scenarios" / "kit.py")
    assert done.returncode == 0, done.stderr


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
