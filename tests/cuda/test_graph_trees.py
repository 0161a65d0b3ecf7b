"""Inductor's cudagraph trees depend on the allocator's exact state, and must work the same when watched."""

import pytest
from cuda_harness import HERE, assert_clean, run_each

JOB = {"trees": [HERE / "programs" / "graph_trees.py"]}


@pytest.fixture(scope="module")
def plain():
    return run_each(JOB)["trees"]


def test_both_branches_are_recorded_and_replayed(plain):
    assert plain.stdout.endswith("branches 2 ended in EXECUTION\n"), plain.stderr


@pytest.mark.parametrize("options", [[], ["--light"], ["--exact"]], ids=["default", "light", "exact"])
def test_the_trees_are_left_alone(options, plain):
    assert_clean(run_each(JOB, options)["trees"], plain)
