"""The close-up of layout and overlap faults: its arithmetic, and what it shows for real programs."""

import itertools
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.finding import Access, Finding, TensorInfo
from tensorsan.geometry import Region
from tensorsan.report.comparison import compare
from tensorsan.report.elements import MOST_ROWS, occupants
from tensorsan.report.json_format import read_report

MARKS = {"view": "v", "touched": "t", "misplaced": "m", "wrong": "X", "doubtful": "?", "gap": ".", "outside": "o"}

PROGRAM = """
import ctypes, numpy, torch
x, out = torch.arange(12.0).view(4, 3)[:, 0], torch.zeros(4)
ctypes.memmove(out.data_ptr(), x.data_ptr(), out.nbytes)  # column
x, out = torch.arange(6.0).view(2, 3).t(), torch.zeros(3, 2)
ctypes.memmove(out.data_ptr(), x.data_ptr(), out.nbytes)  # transposed
x, out = torch.arange(12.0).view(2, 6)[:, ::2], torch.zeros(2, 3)
ctypes.memmove(out.data_ptr(), x.data_ptr(), out.nbytes)  # two_misreadings
x = torch.ones(3, 4)[:, 1:3]
ctypes.memset(x.data_ptr(), 0, 24)  # dense_write
x = torch.ones(8)[1:4]
ctypes.memset(x.data_ptr(), 0, 24)  # past_the_end
x = torch.arange(8.0).view(2, 4)
x[:, 1:] = x[:, :-1]  # shift
array = numpy.arange(8.0)
torch.from_numpy(array[2:]).copy_(torch.from_numpy(array[:-2]))  # two_storages
torch.arange(1.0, 7.0).unfold(0, 4, 2).mul_(2)  # windows
weight = torch.nn.Parameter(torch.ones(2, 3))
weight.grad = torch.ones(3, 2).t()
torch.optim.SGD([weight], fused=True).step()  # fused
state, kept = torch.zeros(2, 3), []
for _ in range(3):
    state += 1
    kept.append(state[1])  # snapshot
torch.stack(kept)
"""
# The strides and offset of `touched`, and each panel with a mark for each cell.
EXPECTED = {
    "column": (((1,), 0), ["v.. v.. v.. v..", "vXX m.. ... ..."]),
    "transposed": (((2, 1), 0), ["vvv vvv", "vmm mmv"]),
    "two_misreadings": (None, ["v.v.v. v.v.v.", "vXmXmX ......"]),
    "dense_write": (((2, 1), 1), [".vv. .vv. .vv.", ".vvX Xmm. ...."]),
    "past_the_end": (None, [".vvvX?X."]),
    "shift": (((4, 1), 0), [".XXv .XXv", "tXX. tXX."]),
    "two_storages": (((1,), -2), ["oo XXXXvv", "tt XXXX.."]),
    "windows": (None, ["vvXXvv"]),
    "fused": (((3, 1), 0), ["vvv vvv", "vmm mmv"]),
    "snapshot": (((3, 1), 0), ["... XXX", "ttt XXX"]),
}


def marks(finding):
    return [
        " ".join("".join(MARKS.get(cell.role, "") for cell in row.cells) for row in panel.rows)
        for panel in compare(finding).panels
    ]


def test_real_faults(project):
    (project / "faults.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "tensorsan", "run", "--json", "r.json", "--html", "r.html", "faults.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    seen = {
        f.culprit.source.partition("# ")[2]: (f.touched and (f.touched.strides, f.touched.offset), marks(f))
        for f in read_report("r.json").findings
    }
    assert seen == EXPECTED, done.stderr
    page = (project / "r.html").read_text(encoding="utf-8")
    assert page.count('class="close-up"') == len(EXPECTED) and page.count("if it is taken as contiguous") == 1


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(-12, 12)), max_size=4),
    st.integers(1, 2),
    st.integers(-30, 60),
)
def test_occupants_agree_with_counting(axes, itemsize, first):
    shape, strides = tuple(size for size, _ in axes), tuple(stride * itemsize for _, stride in axes)
    row, expected = range(first, first + 9), {}
    for index in itertools.product(*map(range, shape)):
        start = 4 + sum(i * stride for i, stride in zip(index, strides, strict=True))
        for place in set(range(start, start + itemsize)) & set(row):
            least, count, _ = expected.get(place, (index, 0, False))
            expected[place] = (least, count + 1, place == start)
    assert occupants(Region(4, itemsize, shape, strides), row) == expected


_numbers = st.integers(-3, 40) | st.sampled_from([-(2**63), 2**63])
_views = st.builds(
    lambda itemsize, axes, *rest: TensorInfo("t", itemsize, *(tuple(zip(*axes, strict=True)) or ((), ())), *rest),
    st.sampled_from([1, 3, 4, 16]),
    st.lists(st.tuples(_numbers.map(abs), _numbers), max_size=4),
    _numbers,
    _numbers,
)
_kinds = st.sampled_from(["strides-ignored", "write-outside-view", "overlapping-write", "snapshot-overwritten"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_kinds, _views, st.none() | _views, st.builds(Access, st.just(""), _numbers, _numbers))
def test_any_numbers_give_a_small_picture(kind, view, touched, access):
    picture = compare(Finding(kind, "warning", "", tensor=view, touched=touched, access=access))
    for panel in picture.panels if picture else ():
        assert 0 < sum(len(row.cells) for row in panel.rows) <= 16 * MOST_ROWS


def test_a_large_tensor_shows_the_row_in_which_the_mistake_begins():
    view = TensorInfo("float32", 4, (10**6, 5003), (8192, 1), 0, 4 * 8192 * 10**6)
    picture = compare(Finding("strides-ignored", "warning", "", tensor=view, touched=replace(view, strides=(5003, 1))))
    taken = picture.panels[1].rows
    wrong = ((row.offset + at, cell.text) for row in taken for at, cell in enumerate(row.cells) if cell.role == "wrong")
    assert next(wrong) == (5003, "[1,0]") and len(taken) <= MOST_ROWS + 1 and not picture.is_whole


def test_views_of_two_dtypes_are_drawn_in_the_smaller():
    output, source = TensorInfo("float32", 4, (2,), (1,), 0, 12), TensorInfo("int16", 2, (2,), (1,), 3, 12)
    finding = Finding("overlapping-write", "warning", "", tensor=output, touched=source)
    assert marks(finding) == ["vvvX..", "...Xt."] and "2 bytes" in compare(finding).caption


@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((10**9,) * 4, (10**9 + 7, 10**9 + 9, 10**9 + 21, 10**9 + 33)),
        ((2, 2), (1,)),
        ((0,), (1,)),
        ((2,) * 9, (1,) * 9),
    ],
)
def test_a_layout_that_cannot_be_listed_gets_no_close_up(shape, strides):
    view, middle = TensorInfo("uint8", 1, shape, strides, 0, 2**63), TensorInfo("uint8", 1, (1,), (1,), 10**18, 2**63)
    assert compare(Finding("overlapping-write", "warning", "", tensor=view, touched=middle)) is None
