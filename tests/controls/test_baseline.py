"""`--baseline`: it survives moved lines and other checkouts, and hides no new finding."""

import importlib.util
import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_samples import stale_pointer
from support.programs import sanitized, write

from tensorsan.finding import Finding, Frame, Report
from tensorsan.report.json_format import read_report, render_json
from tensorsan.suppressions import baseline, neighbours

OLD = stale_pointer("/home/me/app/src/launch.py")
CLASH = Finding("library-clash", "error", "", libraries=["/a/libx.so", "/a/liby.so"], symbol="f")


def moved(finding=OLD, **changes):
    return replace(finding, culprit=replace(finding.culprit, **{"file": "src/launch.py", "line": 40, **changes}))


@pytest.mark.parametrize(
    ("known", "found", "new"),
    [
        ([OLD], [moved()], []),
        ([OLD], [moved(source="\tlib.launch_subtract( args,out.numel() )  # a remark")], []),
        ([OLD], [replace(moved(), severity="note")], []),
        ([OLD], [replace(moved(), message="other sizes", count=9)], []),
        ([OLD, moved(file=OLD.culprit.file, line=28)], [moved(), moved(line=41)], []),
        ([moved(file="In[3]")], [moved(file="In[9]")], []),
        ([CLASH], [replace(CLASH, libraries=["/b/liby.so", "/b/libx.so"])], []),
        ([OLD], [moved(), moved(line=41)], [41]),
        ([OLD, OLD], [moved(), moved(line=41)], [41]),
        ([OLD], [moved(line=9), moved(line=27)], [9]),
        ([replace(OLD, severity="note")], [moved()], [40]),
        ([replace(OLD, severity="note")], [replace(moved(), severity="note"), moved()], [40]),
        ([OLD], [replace(moved(), kind="wild-access")], [40]),
        ([OLD], [replace(moved(), function="launch_add")], [40]),
        ([OLD], [moved(function="add")], [40]),
        ([OLD], [moved(source="lib.launch_subtract(args, 3)")], [40]),
        ([moved(source="f(n // 2)")], [moved(source="f(n // 4)")], [40]),
        ([moved(source="f('a #', 2)")], [moved(source="f('a #', 4)")], [40]),
        ([moved(file="a.cu", source="f(n);")], [moved(file="a.cu", source="f(n); // it's old")], []),
        ([OLD], [moved(file="src/other.py")], [40]),
        ([OLD], [moved(file="tools/launch.py")], [40]),
        ([CLASH], [replace(CLASH, symbol="g")], [None]),
    ],
)
def test_what_is_new(project, command, known, found, new):
    (project / "known.json").write_text(render_json(Report(known)))
    (project / "found.json").write_text(render_json(Report(found)))
    code, _ = command("report", "found.json", "--baseline", "known.json", "--json", "new.json")
    findings = json.loads((project / "new.json").read_text())["findings"]
    assert ([finding.get("culprit", {}).get("line") for finding in findings], code) == (new, 66 * bool(new))


@pytest.mark.parametrize("name", ["known.json", ".", "k*.json"])
def test_a_report_does_not_replace_its_baseline(project, command, name):
    (project / "known.json").write_text(before := render_json(Report([OLD])))
    write(project, f'[tool.tensorsan]\nbaseline = "{name}"', "pyproject.toml")
    code, text = command("lint", ".", "--json", "known.json")
    assert code == 2 and "--baseline=" in text and (project / "known.json").read_text() == before


def test_lint(project, command):
    write(project, "import torch\nx = torch.ones(3)\nx.clamp(0, 1)\n")
    assert command("lint", ".", "--json", "known.json")[0] == 66
    write(project, "import torch\n\n\nx = torch.ones(3)\nx.clamp(0, 1)\n")
    assert command("lint", ".", "--baseline", "known.json")[0] == 0


def test_run_in_another_checkout(project):
    start = "import ctypes, numpy\nx = numpy.zeros(16, 'float32')\n"
    fault = "ctypes.memset(x.ctypes.data, 1, 4096)\nprint('went on')\n"
    write(project, start + fault, "src/train.py")
    assert sanitized(project, "src/train.py").code == 66
    other = shutil.copytree(project, project.with_name("elsewhere"))
    (other / "report.json").rename(other / "known.json")

    write(other, start + "\n\n" + fault, "src/train.py")
    run = sanitized(other, "--baseline", "known.json", "src/train.py")
    assert (run.code, run.out, run.err) == (0, "went on\n", "tensorsan: no findings, 1 suppressed\n")
    # The same line once more, ahead of the known one and with its number.
    write(other, start + fault.replace("went on", "too far") + start + fault, "src/train.py")
    run = sanitized(other, "--baseline", "known.json", "src/train.py")
    assert (run.code, run.out, run.places) == (66, "", [("out-of-bounds-write", 3)])


def program(*blocks):
    """Each letter is a line, and `!` the faulty one. Each block is the `forward` of a class, named by its first."""
    lines = ["import torch"]
    for name, *body in blocks:
        lines += [f"class {name}:", "    def forward(self):", "        x = torch.ones(3)"]
        lines += ["        " + {"!": "x.clamp(0, 1)", "_": "# a remark"}.get(each, f"{each}(x)") for each in body]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        (["Aab!cd"], ["Aab!cd"], []),
        (["Aab!cd"], ["Aefgh!ijk"], []),
        (["Aab!cd"], ["Aef!ab!cd"], [7]),
        (["Aab!cd"], ["Aef!ab_g!_hcd"], [7]),
        (["Aab!cd"], ["Aefab!cd!"], [12]),
        (["Aab!cd!ef"], ["Ag!hd!efab!c"], [6]),
        (["Aab!cd"], ["Bab!cd", "Aab!cd"], [7]),
        (["Aab!cd"], ["Aab!cd", "Bab!cd"], [15]),
    ],
)
def test_of_lines_with_the_same_text_the_new_one_is_reported(project, command, before, after, new):
    def lines(*words):
        command(*words, "--json", "new.json")
        return [finding.culprit.line for finding in read_report("new.json").findings]

    write(project, program(*before))
    assert command("lint", ".", "--json", "known.json")[0] == 66
    write(project, program(*after))
    assert lines("lint", ".", "--baseline", "known.json") == new
    command("lint", ".", "--json", "all.json")
    (project / "program.py").unlink()
    assert lines("report", "all.json", "--baseline", "known.json") == new


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("ab!_", max_size=14), st.data())
def test_unchanged_code_has_no_new_finding_in_any_order(tmp_path_factory, body, data):
    path = write(tmp_path_factory.mktemp("twins"), program(f"A{body}!"))
    numbers = [number for number, each in enumerate(f"{body}!", 5) if each == "!"]
    faulty = data.draw(st.lists(st.sampled_from(numbers), unique=True))
    frames = [Frame(str(path), number, "forward", source="x.clamp(0, 1)") for number in faulty]
    found = [Finding("lost-write", "warning", "", culprit=frame) for frame in frames]
    known = baseline.Baseline(baseline.describe(neighbours.add_to(finding)) for finding in found)
    assert all(map(known.matches, data.draw(st.permutations(found)))) and known.count_unused() == 0


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_a_triton_fault_is_known_by_its_launch_and_by_its_line(project, command):
    source = """
        import torch, triton, triton.language as tl
        @triton.jit
        def put(p, i):
            tl.store(p + i, 1.0)
        @triton.jit
        def fill(p, B: tl.constexpr, IS_OTHER: tl.constexpr):
            if IS_OTHER:
                tl.store(p + tl.arange(0, B), 2.0)
            else:
                put(p, tl.arange(0, B))
        for size, block, is_other in (15, 16, False), (16, 2048, False), (16, 2048, True):
            fill[(1,)](torch.zeros(size), block, is_other)
    """
    run = sanitized(project, "--keep-going", write(project, source), TRITON_INTERPRET="1")
    assert [line for _, line in run.places] == [12, 4, 8]
    by_launch, by_line, other = (replace(each, count=5) for each in read_report("report.json").findings)
    for known in by_launch, by_line:
        (project / "known.json").write_text(render_json(Report([known])))
        command("report", "report.json", "--baseline", "known.json", "--json", "new.json")
        assert [finding.culprit for finding in read_report("new.json").findings] == [other.culprit]
