"""The cases that need CUDA. See support/cases.py."""

import re

import pytest
from cuda_harness import CASES
from support.cases import read_cases
from support.harness import KIND_FILES, each_run, judge, outcome_of


@each_run([*KIND_FILES, *CASES.glob("*.py")], "cuda")
def test_case(run):
    judge(*run)


@pytest.mark.xdist_group("entrances")
def test_no_entrance_with_a_bug_is_said_to_be_unchecked():
    gaps = outcome_of(read_cases(CASES / "entrances.py")[0], "cuda", "default", "faulty").unchecked
    assert not [gap for gap in gaps if re.search("order of streams|arguments of some kernel|looked up", gap)]
