import json
import subprocess
import sys
import types

import pytest
import torch

from tensorsan import explain
from tensorsan.cli.main import main
from tensorsan.explainer.kernels import short_name

GIVEN = "a = torch.randn(5, 3, requires_grad=True); b = torch.tensor([0, 2, 2]); h = a * 3"


@pytest.fixture
def command(tmp_path, capsys):
    def run(*expressions, given=GIVEN):
        assert main(["explain", *expressions, "--given", given, "--json", str(tmp_path / "out.json")]) == 0
        return json.loads((tmp_path / "out.json").read_text()), capsys.readouterr().out

    return run


def test_indexing_against_index_select(command):
    saved, text = command("a[b]", "a.index_select(0, b)")
    indexed, selected = saved["expressions"]
    assert saved["schema"] == 1
    assert {key: selected[key] for key in ("source", "relation", "forward", "backward")} == {
        "source": "a.index_select(0, b)",
        "relation": "copy",
        "forward": ["aten.index_select.default"],
        "backward": ["aten.new_zeros.default", "aten.index_add.default"],
    }
    assert (indexed["relation"], indexed["bytes_allocated"], indexed["grad_fn"]) == ("copy", 36, "IndexBackward0")
    assert "index_put (accumulate)" in text and "values agree exactly; gradients agree exactly" in text
    assert [line.split()[1] for line in text.splitlines() if line[:1] == "*"][:3] == ["grad_fn", "forward", "backward"]


@pytest.mark.parametrize(
    ("first", "second", "values", "gradients"),
    [
        ("a * 2", "a + a.detach()", True, False),
        ("a.flip(0)", "a.flip(0).detach() + (a - a.detach())", True, False),
        ("a.softmax(1)", "a.exp() / a.exp().sum(1, keepdim=True)", True, True),
        ("a", "a + 1e-3", False, True),
        ("a[0]", "a[:1]", False, None),
        ("a.log()", "a.log()", True, True),
        ("a.sum().item()", "a.sum().detach().numpy()", True, None),
        ("torch.dropout(a, 0.5, True)", "torch.dropout(a, 0.5, True)", True, True),
        ("h.mul_(2)", "h * 2", True, True),
        ("h[b] = 0", "h.index_fill(0, b, 0)", True, True),
        ("h.t_()", "h.t()", True, True),
        ("b + 2**60", "b + 2**60 + 1", False, None),
    ],
)
def test_agreement(command, first, second, values, gradients):
    (verdict,) = command(first, second)[0]["comparisons"]
    assert (verdict["values"]["agree"], verdict["gradients"]["agree"]) == (values, gradients)


@pytest.mark.parametrize(
    ("source", "relation", "allocated", "modifies"),
    [
        ("h.add_(1)", "same", 0, ["h"]),
        ("h[0].zero_()", "view", 0, ["h"]),
        ("h[b].zero_()", "copy", 36, []),
        ("h.max(0)", "copy", 36, []),
        ("torch.from_numpy(h.detach().numpy())", "view", 0, []),
        ("h.tolist()", "copy", 0, []),
        ("h[0, 0].expand(10**6, 10**6)", "view", 0, []),
    ],
)
def test_kinds_of_result(command, source, relation, allocated, modifies):
    (seen,) = command(source)[0]["expressions"]
    assert (seen["relation"], seen["bytes_allocated"], seen["modifies"]) == (relation, allocated, modifies)


@pytest.mark.parametrize(
    ("expression", "given", "words"),
    [
        ("a[", GIVEN, "syntax error in `a[`"),
        ("a", "a = (", "syntax error in --given"),
        ("aa[b]", GIVEN, "name 'aa' is not defined; did you mean 'a'?"),
        ("a[9]", GIVEN, "raised IndexError: index 9 is out of bounds"),
        ("import os", GIVEN, "not an expression"),
        ("", GIVEN, "not an expression"),
        ("a", "raise SystemExit(0)", "--given raised SystemExit"),
        ("-" * 100_000 + "a", GIVEN, "cannot compile"),
    ],
    ids=range(8),
)
def test_bad_input(capsys, expression, given, words):
    assert main(["explain", "--given", given, "--", expression]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_json_on_standard_output_stays_json():
    arguments = ["explain", "a.t()", "--given", "a = torch.eye(2); print('made')", "--json", "-"]
    done = subprocess.run([sys.executable, "-m", "tensorsan", *arguments], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["expressions"][0]["relation"] == "view"


def test_the_function_runs_once_and_leaves_the_graph_as_it_was():
    weight = torch.ones(3, requires_grad=True)
    hidden = weight.exp()
    hidden.retain_grad()
    runs, random_state = [], torch.get_rng_state()
    seen = explain(lambda: runs.append(1) or hidden * torch.rand(3))
    assert (seen.relation, seen.forward) == ("copy", ["aten.rand.default", "aten.mul.Tensor"])
    assert seen.backward.count("aten.mul.Tensor") == 1  # The backward of exp would be a second.
    assert runs == [1] and weight.grad is None and hidden.grad is None
    assert torch.equal(torch.get_rng_state(), random_state)
    hidden.sum().backward()
    assert torch.equal(weight.grad, hidden)


def test_tensors_are_found_inside_objects():
    model, state = torch.nn.Linear(2, 2), types.SimpleNamespace(cache={"k": [torch.ones(2, 2)]})

    def helper():
        return state.cache["k"][0]

    seen = explain(lambda: model.weight.t(), lambda: helper().contiguous(), lambda: model(helper()))
    assert [one.relation for one in seen] == ["view", "same", "copy"]
    assert "view of model.weight" in str(seen) and "same object as state.cache['k'][0]" in str(seen)
    assert model.weight.grad is None


def test_lambdas_are_shown_by_their_source():
    a = torch.ones(2)
    assert explain(lambda: a[:1]).to_dict()["expressions"][0]["source"] == "a[:1]"
    if sys.version_info >= (3, 11):
        assert str(explain(lambda: a[0], lambda: a + 1)).split()[:4] == ["a[0]", "a", "+", "1"]


def test_a_backward_that_fails_is_a_note():
    a = torch.ones(2, requires_grad=True)
    assert "backward fails: one of the variables" in str(explain(lambda: a.exp().add_(1)))


def test_unusual_tensors_and_modes():
    a, lazy = torch.ones(2, 3, requires_grad=True), torch.nn.LazyLinear(2)
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged)
    assert [one.relation for one in explain(lambda: jagged * 2, lambda: jagged.values())] == ["copy", "view"]
    assert "aten.addmm.default" in explain(lambda: lazy(a)).forward
    with torch.no_grad():
        assert "note" not in str(explain(lambda: a[0]))


def test_a_compiled_function_still_compiles():
    a, graphs = torch.ones(2), []
    compiled = torch.compile(lambda x: x.sin(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert explain(lambda: compiled(a)).forward == ["aten.sin.default"]
    assert len(graphs) == 1


def test_a_tensor_is_not_a_function():
    with pytest.raises(TypeError, match="lambda"):
        explain(torch.ones(1))


def test_kernel_names_are_shortened():
    assert short_name("void at::native::(anonymous namespace)::indexSelect<float, 2>(at::Info<float>)") == "indexSelect"
    assert short_name("Memcpy DtoH (Device -> Pinned)") == "Memcpy DtoH (Device -> Pinned)"
