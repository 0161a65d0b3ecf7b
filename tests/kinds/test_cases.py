"""Each detector's faulty cases, their fixed twins and its legal look-alikes, on the CPU. See support/cases.py."""

from support.harness import KIND_FILES, each_run, judge


@each_run(KIND_FILES, "cpu")
def test_case(run):
    judge(*run)
