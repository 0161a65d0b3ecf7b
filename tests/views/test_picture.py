import subprocess
import sys

import pytest

from tensorsan.finding import Access, TensorInfo
from tensorsan.views.describe import traits
from tensorsan.views.picture import draw


def floats(shape, strides, offset, elements):
    return TensorInfo("float32", 4, shape, strides, offset, 4 * elements)


def test_a_column_and_a_dense_write_over_it():
    assert draw([("col", floats((3,), (4,), 2, 12))], Access("write", offset=8, size=12)).splitlines() == [
        "storage: 48 bytes on cpu",
        "col: float32[3], strides (4,), offset 2: with gaps",
        "",
        "offset         +0 +1 +2 +3",
        "     0  col     .  .  0  .",
        "        access        ^  ^",
        "     4  col     .  .  1  .",
        "        access  ^",
        "     8  col     .  .  2  .",
        "",
        "0 1 2 order in the view   . not in the view   ^ accessed",
    ]


def test_repeats_and_mixed_element_sizes():
    text = draw([("a", floats((3, 2), (0, 1), 0, 3)), ("b", TensorInfo("int16", 2, (2,), (2,), 1, 12))])
    assert "a 0*  - 1*  -  .  ." in text
    assert "b  .  0  .  1  .  ." in text
    assert "cells of 2 bytes" in text


def test_an_access_before_the_storage():
    text = draw([("a", floats((4,), (1,), 0, 4))], Access("write", offset=-4, size=4))
    assert [line.split() for line in text.splitlines()[4:6]] == [["-4", "a", "x"], ["access", "^"]]


@pytest.mark.parametrize(
    "info",
    [
        floats((20_000, 25_000), (50_000, 2), 1, 10**9),
        floats((1000, 1000, 1000), (1, 1000, 10**6), 0, 10**9),
        floats((10**6, 1000), (1, 1), 0, 10**6 + 999),
        floats((10**9, 3), (0, 1), 0, 3),
        floats((10**9,), (-1,), 10**9 - 1, 10**9),
        floats((2**62, 2**62), (2**62, 1), 0, 4),
        floats((-3,), (1,), 0, 4),
        floats((8,), (1,), 0, 0),
        floats((0, 3), (3, 1), 0, 10**9),
    ],
)
def test_any_layout_fits_a_screen(info):
    lines = draw([("x", info)], Access("write", offset=10**12, size=10**9)).splitlines()
    assert len(lines) <= 30
    assert all(len(line) <= 160 for line in lines[2:])


def test_the_overview_tells_full_from_partial():
    views = [("half", floats((3200,), (1,), 3200, 6400)), ("even", floats((1600,), (2,), 0, 6400))]
    assert f"half |{'.' * 32}{'#' * 32}|\neven |{'+' * 32}{'.' * 32}|" in draw(views)


@pytest.mark.parametrize(
    ("shape", "strides", "expected"),
    [
        ((2, 1, 3), (3, 77, 1), ["contiguous"]),
        ((3, 2), (1, 6), ["transposed", "with gaps"]),
        ((2, 3, 4, 5), (60, 1, 15, 3), ["channels last"]),
        ((2, 3, 4), (1, 8, 2), ["dimensions stored in the order (1, 2, 0)"]),
        ((4, 3), (0, 1), ["repeats elements"]),
        ((200,), (1,), ["contiguous", "reaches outside its storage"]),
    ],
)
def test_traits(shape, strides, expected):
    assert traits(floats(shape, strides, 0, 120)) == expected


def test_drawing_needs_no_torch():
    code = "import sys, tensorsan.views.picture; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
