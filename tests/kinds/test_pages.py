"""The examples in docs/kinds that need no GPU do what their pages say."""

from support.harness import each_run, judge
from support.pages import examples


@each_run([examples("cpu")], "cpu")
def test_example(run):
    judge(*run)
