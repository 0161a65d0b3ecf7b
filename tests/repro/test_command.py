"""`tensorsan repro`, as a user runs it."""

import ast
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import build, made_up, programs

from tensorsan.cli.main import main
from tensorsan.events import RefusedIndex, Site, Uncaught
from tensorsan.finding import Finding, Frame, Report, Step
from tensorsan.report.json_format import render_json
from tensorsan.repro.aim import Aim
from tensorsan.repro.destination import Destination
from tensorsan.repro.fault import first_fault

PROJECT = Path(__file__).with_name("project")


def repro(folder, *words):
    return programs.execute([*programs.TENSORSAN, "repro", "-o", "bug", *words], folder)


def first_kind(folder):
    return programs.sanitized(folder, "repro.py").report["findings"][0]["kind"]


@pytest.mark.parametrize(
    ("fault", "kind", "start"),
    [
        ("label", "index-out-of-range", ["train.py"]),
        ("edge", "index-out-of-range", ["-m", "train"]),
        ("address", "use-after-free", ["--", sys.executable, "train.py"]),
    ],
)
def test_fault_at_step_25_becomes_a_short_anonymous_script(tmp_path, fault, kind, start):
    project = shutil.copytree(PROJECT, tmp_path / "acme project")
    run = repro(project, "--anonymize", *start, fault)
    assert (run.code, run.out) == (0, "started\n"), run.err
    assert "had to stay" not in run.err
    bug = shutil.move(project / "bug", tmp_path)
    shutil.rmtree(project)

    files = {path.name: path.read_text() for path in Path(bug).iterdir()}
    assert sorted(files) == ["README.md", "repro.py"]
    assert len(files["repro.py"].splitlines()) <= 15
    assert len("".join(files.values())) < 3000
    assert "tensorsan" not in files["repro.py"]
    for secret in ("acme", "secret", "transcript", "listener", "train", "/tmp", socket.gethostname()):
        assert secret not in "".join(files.values())
    numbers = [node.value for node in ast.walk(ast.parse(files["repro.py"])) if isinstance(node, ast.Constant)]
    assert all(number in range(9) for number in numbers if isinstance(number, float))
    assert all(abs(number) <= 64 for number in numbers if isinstance(number, int))
    assert all(part in files["README.md"] for part in (files["repro.py"], f"[{kind}]", "- torch 2", "- Python 3"))
    assert "It exits with 1" not in files["README.md"]  # torch accepts the call.
    assert first_kind(bug) == kind


def test_note_about_a_saved_tensor_becomes_a_script_that_proves_the_change(tmp_path):
    source = """
        import os, torch
        class Noisy(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * 2
            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.saved_tensors[0] * int.from_bytes(os.urandom(3), "little")
        x = torch.ones(4, requires_grad=True)
        array = x.detach().numpy()
        loss = Noisy.apply(x).sum()
        array += 1
        loss.backward()
    """
    run = repro(tmp_path, "--kind", "undeclared-mutation", programs.write(tmp_path, source))
    assert run.code == 0 and "note[undeclared-mutation]" in run.err, run.err
    assert "warning[undeclared-mutation]: NumPy's add changed" in (tmp_path / "bug" / "README.md").read_text()


def test_no_output_file_holds_an_id(tmp_path):
    source = f"""
        import ctypes, numpy as np, torch
        library = ctypes.CDLL({build.plain_path()!r})
        ids = np.array([31337, 48151, 73194826, 27183])
        table, out = torch.randn(50257), torch.tensor([90210, 86753, 55512, 60606], dtype=torch.int32)
        pointers = map(ctypes.c_void_p, (table.data_ptr(), ids.ctypes.data, out.data_ptr()))
        library.pick(*pointers, ctypes.c_int64(4), 4111111, (4111111).to_bytes(8, "little"))
    """
    run = repro(tmp_path, "--anonymize", programs.write(tmp_path, source))
    assert run.code == 0 and "the value" not in run.err.partition("tensorsan: wrote")[2], run.err
    written = b"".join(path.read_bytes().partition(b"<!-- checksums")[0] for path in (tmp_path / "bug").iterdir())
    for secret in (31337, 48151, 73194826, 27183, 90210, 86753, 55512, 60606, 4111111):
        spellings = (str(secret)[:5], f"{secret:,}"[:6], ascii(secret.to_bytes(4, "little")[:3])[2:-1])
        assert not any(spelling.encode() in written for spelling in spellings)


THREE_FAULTS = """
    import ctypes, torch
    x = torch.zeros(10)
    x[[1, 2]].add_(1)
    ctypes.memset(x.data_ptr(), 1, 44)
    y = torch.zeros(6, dtype=torch.int16)
    ctypes.memset(y.data_ptr(), 1, 14)
"""


def test_choosing_a_finding_after_a_warning_and_an_error(tmp_path):
    words = ["--kind", "out-of-bounds-write", "--line", "program.py:6"]
    run = repro(tmp_path, *words, programs.write(tmp_path, THREE_FAULTS))
    assert run.code == 0, run.err
    script = (tmp_path / "bug/repro.py").read_text()
    assert "torch.int16" in script and script.count("memset(") == 1 and "add_" not in script


@pytest.mark.parametrize(
    ("aim", "error", "note"),
    [
        (Aim(), True, False),
        (Aim(kind="lost-write"), True, True),
        (Aim(kind="wild-access"), False, False),
        (Aim(line=7), True, True),
        (Aim(line=8), False, False),
        (Aim(file="src/train.py", line=7), True, True),
        (Aim(file="rain.py", line=7), False, False),
    ],
)
def test_what_an_aim_takes(aim, error, note):
    found = [
        Finding("lost-write", level, "", culprit=Frame("/home/src/train.py", 7, "f")) for level in ("error", "note")
    ]
    assert list(map(aim, found)) == [error, note]


def test_suppressed_findings_are_passed_over_and_listed(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[[tool.tensorsan.suppress]]\nkind = "lost-write"\n')
    (tmp_path / "known.toml").write_text('[[suppress]]\nkind = "out-of-bounds-*"\n')
    run = repro(tmp_path, "--suppress", "known.toml", programs.write(tmp_path, THREE_FAULTS))
    assert run.code == 1 and not (tmp_path / "bug").exists()
    assert "warning[lost-write] at program.py:3, suppressed" in run.err
    assert "error[out-of-bounds-write] at program.py:6, suppressed" in run.err


def test_a_kernels_line_can_be_aimed_at():
    kernel = Step("kernel", Frame("/home/kernels.py", 12), "")
    made = Step("made", Frame("/home/kernels.py", 3), "")
    finding = Finding("wild-access", "error", "", culprit=Frame("/home/train.py", 7), story=[kernel, made])
    assert [Aim(file="kernels.py", line=line)(finding) for line in (12, 3, 7)] == [True, False, False]


def test_an_error_of_torch_counts_only_if_it_is_not_caught():
    views = {"indices": made_up.view((3,), dtype="int64"), "indexed": made_up.view((9, 4))}
    stack = [Site(file="/train.py", function="f", position=[4, -1, 4, -1])]
    refusal = RefusedIndex(
        operator="aten::embedding", name="indices", dim=0, low=0, high=8, position=2, value=33, stack=stack, **views
    )
    uncaught = Uncaught(places=["/train.py:4"], text="index out of range in self")
    assert first_fault([refusal], Aim()) is None
    assert first_fault([refusal, uncaught], Aim()).event is refusal


def test_ignored_kinds_a_baseline_and_comments_are_passed_over(tmp_path):
    source = (
        THREE_FAULTS
        + """\
    rows = torch.arange(8.0).view(2, 4)
    rows[:, 1:] = rows[:, :-1]  # tensorsan: ignore[overlapping-write]
    torch.arange(1.0, 7.0).unfold(0, 4, 2).mul_(2)
    """
    )
    place = Frame(str(tmp_path / "program.py"), 40, "<module>", source="x[[1, 2]].add_(1)")
    (tmp_path / "known.json").write_text(render_json(Report([Finding("lost-write", "warning", "", culprit=place)])))
    (tmp_path / "pyproject.toml").write_text('[tool.tensorsan]\nbaseline = "known.json"\nexact = true\npdb = true\n')
    run = repro(tmp_path, "--ignore", "out-of-bounds-write", programs.write(tmp_path, source))
    assert run.code == 0 and "program.py:9" in run.err, run.err
    assert "`tensorsan run --exact repro.py` reports" in (tmp_path / "bug/README.md").read_text()


def test_a_kind_turns_on_its_mode_and_steps_choose_when(tmp_path):
    source = """
        import torch
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([weight])
        print(torch.full((2,), -1.0).sqrt().sum().item())
        optimizer.step()
        print(torch.full((2,), -1.0).log().sum().item())
    """
    run = repro(tmp_path, "--kind", "non-finite", "--steps", "1:", programs.write(tmp_path, source))
    assert run.code == 0, run.err
    readme = (tmp_path / "bug/README.md").read_text()
    assert "`tensorsan run --nan repro.py` reports" in readme and "log" in readme and "sqrt" not in readme


def test_a_missed_aim_lists_what_there_was_with_its_kind_first(tmp_path):
    run = repro(tmp_path, "--kind", "out-of-bounds-write", "--line", "5", programs.write(tmp_path, THREE_FAULTS))
    assert run.code == 1 and run.err.splitlines()[-3:] == [
        "  - error[out-of-bounds-write] at program.py:4",
        "  - error[out-of-bounds-write] at program.py:6",
        "  - warning[lost-write] at program.py:3",
    ]


def test_fault_that_needs_exact_guards(tmp_path):
    source = f"""
        import ctypes, torch
        x = torch.zeros(10)
        ctypes.CDLL({build.plain_path()!r}).total(ctypes.c_void_p(x.data_ptr()), *map(ctypes.c_int64, (0, 11)))
    """
    run = repro(tmp_path, "--exact", programs.write(tmp_path, source))
    assert run.code == 0, run.err
    assert "`tensorsan run --exact repro.py` reports" in (tmp_path / "bug/README.md").read_text()


def test_fault_in_a_worker_with_a_private_library(tmp_path):
    source = f"""
        import ctypes, multiprocessing, torch
        def work(n):
            library = ctypes.CDLL({build.plain_path()!r})
            out = torch.zeros(1024)
            library.fill(ctypes.c_void_p(out.data_ptr()), *map(ctypes.c_int64, (0, n, 1)))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [1024, 1025])  # It would wait for ever for the worker that is stopped.
    """
    run = repro(tmp_path, "--anonymize", programs.write(tmp_path, source))
    assert run.code == 0, run.err
    assert f"had to stay:\n  - the library {build.plain_path()}\n  - the name of the function fill\n" in run.err
    assert "the fault is silent" in (tmp_path / "bug/README.md").read_text()


def test_runs_again_for_large_values_that_the_call_destroyed(tmp_path):
    source = f"""
        import ctypes, torch
        print("run")
        library = ctypes.CDLL({build.plain_path()!r})
        labels = torch.zeros(1_200_000, dtype=torch.int64)
        labels.numpy()[:3] = [-1, 0, 1]
        counts = labels.view(torch.int32)  # Counting the good labels turns the bad one into 0.
        library.histogram(*(ctypes.c_void_p(t.data_ptr()) for t in (labels, counts)), ctypes.c_int64(3))
    """
    run = repro(tmp_path, programs.write(tmp_path, source))
    assert (run.code, run.out) == (0, "run\nrun\n"), run.err
    assert "running the program once more" in run.err


def test_no_finding(tmp_path):
    run = repro(tmp_path, programs.write(tmp_path, "raise SystemExit(3)"))
    assert (run.code, run.err) == (
        1,
        "tensorsan: no script was written: the program exited with 3 and had no finding\n",
    )
    assert not (tmp_path / "bug").exists()


def test_fault_that_no_script_can_have(tmp_path):
    source = """
        import ctypes, torch
        x = torch.zeros(1024)
        unnamed = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)(ctypes._memset_addr)
        unnamed(x.data_ptr(), 0, 5000)
    """
    run = repro(tmp_path, programs.write(tmp_path, source))
    assert run.code == 1
    assert "no script was written" in run.err
    assert "a function pointer that no library exports" in run.err
    assert not (tmp_path / "bug").exists()


def test_ctrl_c_keeps_the_best_script(tmp_path):
    interrupting = """
        import os, signal, sys
        from tensorsan.cli.main import main
        from tensorsan.repro.passes import PASSES
        PASSES["cutting dimensions"] = lambda search: os.killpg(0, signal.SIGINT)
        sys.exit(main(["repro", "-o", "bug", "program.py"]))
    """
    programs.write(tmp_path, programs.OVERRUN)
    done = subprocess.run(
        [sys.executable, programs.write(tmp_path, interrupting, "driver.py")],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == 0, done.stderr
    assert "shrinking stopped early: it was interrupted" in done.stderr
    assert "torch.zeros(10)" in (tmp_path / "bug/repro.py").read_text()


@pytest.mark.parametrize("name", ["repro.py", "README.md"])
@pytest.mark.parametrize("how", ["own", "edited", "link"])
def test_users_files_are_left_alone(tmp_path, capsys, name, how):
    path = tmp_path / name
    if how == "edited":
        Destination(str(tmp_path)).write("pass\n", "# Fault\n")
    if how == "link":
        path.symlink_to(tmp_path / "nowhere")
    else:
        path.write_text("mine\n" + (path.read_text() if path.exists() else ""))
    assert main(["repro", "-o", str(tmp_path), str(programs.write(tmp_path, "open(__file__ + '.ran', 'w')"))]) == 2
    assert name in capsys.readouterr().err
    assert path.is_symlink() or path.read_text().startswith("mine")
    assert not list(tmp_path.glob("*.ran"))


@pytest.mark.parametrize(
    "words", ["bug/repro.py", "-m bug.repro", "link.py", "program.py --notes=bug/README.md", "-- cat ./bug/README.md"]
)
def test_an_input_is_not_replaced(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    Destination("bug").write("pass\n", "# Fault\n")
    programs.write(tmp_path, "pass")
    Path("link.py").symlink_to("bug/repro.py")
    assert main(["repro", "-o", "bug", *words.split()]) == 2
    assert "is an input of this command" in capsys.readouterr().err


def test_own_files_are_replaced(tmp_path):
    for script in ("first\n", "second\n"):
        Destination(str(tmp_path / "a/b")).write(script, "# Fault\n")
    assert (tmp_path / "a/b/repro.py").read_text() == "second\n"
    assert sorted(os.listdir(tmp_path / "a/b")) == ["README.md", "repro.py"]


def test_file_that_appears_meanwhile_is_left_alone(tmp_path):
    destination = Destination(str(tmp_path))
    (tmp_path / "repro.py").write_text("mine")
    destination.write("ours", "# Fault\n")
    assert ((tmp_path / "repro.py").read_text(), Path(destination.script).read_text()) == ("mine", "ours")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["-o", "program.py/bug", "program.py"], "is not a folder"),
        (["-o", "", "program.py"], "is not a folder"),
        (["-o", "bug", "missing.py"], "no such script"),
        (["-o", "bug"], "nothing to run"),
        (["-o", "bug", "--time", "nan", "program.py"], "seconds above 0"),
        (["-o", "bug", "--kind", "lost-wrote", "program.py"], "did you mean 'lost-write'"),
        (["-o", "bug", "--ignore", "lost-wrote", "program.py"], "did you mean 'lost-write'"),
        (["-o", "bug", "--line", "program.py", "program.py"], "FILE:LINE"),
        (["-o", "bug", "--suppress", "missing.toml", "program.py"], "missing.toml"),
    ],
)
def test_wrong_use(tmp_path, words, complaint):
    programs.write(tmp_path, "pass")
    run = programs.execute([*programs.TENSORSAN, "repro", *words], tmp_path)
    assert run.code == 2
    assert complaint in run.err
    assert "Traceback" not in run.err
