"""The work grows in line with a file's size. It is counted in calls; benchmarks/lint.py times it."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tensorsan.lint.files import check_file
from tensorsan.lint.source import MOST_DEPTH, MOST_PER_LINE, TooDeep

SHAPES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/lint_shapes.py"))


def calls_per_word(file, code):
    file.write_text(code)
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        check_file(file)
    finally:
        sys.setprofile(None)
    return calls / len(re.findall(r"\w+", code))


@pytest.mark.parametrize("name", SHAPES["LONG"])
def test_length(tmp_path, name):
    small, large = (calls_per_word(tmp_path / name, SHAPES["LONG"][name](size)) for size in (100, 300))
    assert large < 1.3 * small


@pytest.mark.parametrize("name", SHAPES["DEEP"])
def test_nesting(tmp_path, monkeypatch, name):
    monkeypatch.setitem(SHAPES["blocks"].__globals__, "NESTS", 1)
    small, large = (calls_per_word(tmp_path / name, SHAPES["DEEP"][name](size)) for size in (15, 45))
    assert large < 1.6 * small


@pytest.mark.parametrize(
    ("name", "head", "link", "tail"),
    [
        ("a.py", "lib.k(x.cpu().data_ptr()", " + 1", ")"),
        ("a.cu", "void f(at::Tensor x) { auto p = x.cpu().data_ptr()", " + 1", "; }"),
    ],
)
def test_the_limit_on_nesting(tmp_path, name, head, link, tail):
    (file := tmp_path / name).write_text(head + link * (MOST_DEPTH - 20) + tail)
    assert len(check_file(file).findings) == 1
    file.write_text(head + link * (MOST_DEPTH + 1) + tail)
    with pytest.raises(TooDeep):
        check_file(file)


def test_a_mistake_after_thousands_of_variables(tmp_path):
    (file := tmp_path / "a.py").write_text(
        SHAPES["LONG"]["branches.py"](2000) + " lib.k(t0.t().contiguous().data_ptr())"
    )
    assert [found.rule for found in check_file(file).findings] == ["temporary-address"]


@pytest.mark.parametrize(("name", "words"), [("list.py", "more than 64 addresses"), ("one pointer.cu", "200 places")])
def test_what_is_not_followed_is_listed(tmp_path, name, words):
    (file := tmp_path / name).write_text(SHAPES["LONG"][name](300))
    source = check_file(file)
    assert not source.findings and words in source.unchecked[0].why


def test_findings_on_one_line_are_few(tmp_path):
    (file := tmp_path / "a.py").write_text(SHAPES["LONG"]["one line.py"](50))
    assert len(check_file(file).findings) == MOST_PER_LINE
