"""Each planted bug is named at its line, and each correct program is left alone. See support/cases.py."""

from pathlib import Path

from support.harness import each_run, judge


@each_run([Path(__file__).with_name("planted.py")], "cpu")
def test_program(run):
    judge(*run)
