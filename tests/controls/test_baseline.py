"""`--baseline`: it survives moved lines and other checkouts, and hides no new finding."""

import json
import shutil
from dataclasses import replace

import pytest
from report_samples import stale_pointer
from support.programs import sanitized, write

from tensorsan.finding import Finding, Report
from tensorsan.report.json_format import render_json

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


def test_a_report_does_not_replace_its_baseline(project, command):
    (project / "known.json").write_text(before := render_json(Report([OLD])))
    write(project, '[tool.tensorsan]\nbaseline = "known.json"', "pyproject.toml")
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
    write(other, start + "\n\n" + fault * 2, "src/train.py")
    run = sanitized(other, "--baseline", "known.json", "src/train.py")
    assert (run.code, run.out, run.places) == (66, "went on\n", [("out-of-bounds-write", 7)])
