"""An index error that ends the program inside a graph's generated code gets the program's own line."""

import pytest
from support import programs

SOURCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, table, ids):
        ids = ids.cumsum(0)
        return {use}

model, table = Model(), torch.ones(3, 5)
model = {compiled}
model(table, torch.tensor([1, 1]))
model(table, torch.tensor([2, 3]))
"""
AOT_EAGER = "torch.compile(model, backend='aot_eager')"
EXPORTED = "torch.export.export(model, (table, torch.tensor([1, 1]))).module()"


@pytest.mark.parametrize(
    ("use", "compiled", "says"),
    [
        ("table[:, ids]", AOT_EAGER, "index[1] = 5, but dimension 1 of a float32[3, 5] tensor"),
        ("torch.nn.functional.embedding(ids, table)", EXPORTED, "indices[1] = 5, but the table, a float32[3, 5]"),
    ],
)
def test_the_index_is_named(tmp_path, use, compiled, says):
    run = programs.sanitized(tmp_path, programs.write(tmp_path, SOURCE.format(use=use, compiled=compiled)))
    [finding] = run.report["findings"]
    assert (run.code, finding["kind"], finding["culprit"]["source"].strip()) == (
        66,
        "index-out-of-range",
        f"return {use}",
    )
    assert says in finding["message"] and "IndexError" in run.err


def test_another_error_is_left_as_it_is(tmp_path):
    source = SOURCE.format(use="torch.linalg.cholesky(table[:2, :2].diag().diag() * (3 - ids))", compiled=AOT_EAGER)
    run = programs.sanitized(tmp_path, programs.write(tmp_path, source))
    assert (run.code, run.report["findings"], run.report["unchecked"]) == (1, [], [])
    assert "LinAlgError" in run.err


def test_one_that_a_test_runner_has_caught_is_left_alone(tmp_path):
    start, _, last = SOURCE.format(use="table[ids]", compiled=AOT_EAGER).rstrip().rpartition("\n")
    source = f"{start}\nimport pytest\n@pytest.mark.xfail(raises=IndexError)\ndef test_it():\n    {last}\n"
    run = programs.sanitized(tmp_path, "-m", "pytest", programs.write(tmp_path, source, "test_it.py"))
    assert (run.code, run.report["findings"]) == (0, []), run.out
    assert "1 xfailed" in run.out
