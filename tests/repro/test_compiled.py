"""`tensorsan repro` for faults that need torch.compile."""

from support import programs

# torch's own switch for testing makes Inductor's ReLU add 1.
WRONG_RELU = """
import torch
import torch._inductor.config

torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = "accuracy"
secret = torch.nn.Linear(6, 4)

@torch.compile
def step(x):
    return secret(x).relu().tanh()

for _ in range(3):
    step(torch.randn(4, 6)).sum().backward()
"""
OVERRUN = """
import torch
from support import build

build.extension()

@torch.compile(backend="aot_eager", dynamic=True)
def step(x):
    x = x + 1
    torch.ops.bound.traceable_fill_(x, n=x.size(0) + 1)
    return x.sin()

step(torch.ones(9))
"""


def repro(folder, source, *words):
    programs.write(folder, source, "train.py")
    return programs.execute([*programs.TENSORSAN, "repro", "-o", "bug", *words, "train.py"], folder)


def test_a_mismatch_becomes_a_script_that_fails_without_tensorsan(tmp_path):
    run = repro(tmp_path, WRONG_RELU, "--compare-eager", "--anonymize")
    assert run.code == 0, run.err
    assert 'the compiler\'s setting "accuracy"' in run.err
    script, readme = ((tmp_path / "bug" / name).read_text() for name in ("repro.py", "README.md"))
    assert [word for word in ("secret", "tensorsan", "linear", "tanh") if word in script] == []
    assert ".relu()" in script and "torch.compile(f)" in script
    assert "[compiled-mismatch]" in readme and "AssertionError" in readme


def test_a_graph_keeps_its_back_end(tmp_path):
    run = repro(tmp_path, OVERRUN, "--compiled")
    assert run.code == 0, run.err
    script = (tmp_path / "bug" / "repro.py").read_text()
    assert 'torch.compile(f, backend="aot_eager")' in script and "sin" not in script
    assert programs.sanitized(tmp_path / "bug", "repro.py").report["findings"][0]["kind"] == "out-of-bounds-write"


def test_a_fault_that_eager_mode_has_too_is_not_compiled(tmp_path):
    run = repro(tmp_path, OVERRUN)
    assert run.code == 0, run.err
    assert "compile" not in (tmp_path / "bug" / "repro.py").read_text()


def test_a_program_that_compiles_gets_a_second_run(tmp_path):
    source = "import torch\nprint(torch.compile(lambda: torch.compiler.is_compiling(), backend='eager')())"
    run = repro(tmp_path, source)
    assert (run.code, run.out) == (1, "False\nTrue\n"), run.err
    assert "had no finding" in run.err


def test_a_back_end_of_the_programs_own_is_refused(tmp_path):
    source = "import torch\ntorch.compile(lambda x: x + 1, backend=lambda *_: lambda x: [x + 2])(torch.ones(3))"
    run = repro(tmp_path, source, "--compare-eager")
    assert run.code == 1 and "back end is not one of torch's" in run.err, run.err
