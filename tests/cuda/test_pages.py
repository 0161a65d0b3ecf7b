"""The examples on the pages of the kinds that only CUDA has do what their pages say."""

from support.harness import each_run, judge
from support.pages import examples


@each_run([examples("cuda")], "cuda")
def test_example(run):
    judge(*run)
