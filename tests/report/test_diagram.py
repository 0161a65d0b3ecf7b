import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.finding import Access, TensorInfo
from tensorsan.report.diagram import diagram, view_runs


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(-30, 30)), max_size=4), st.integers(0, 9))
def test_runs_cover_the_view_and_nothing_else_unless_they_say_so(axes, offset):
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    elements = {
        offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
        for index in itertools.product(*map(range, shape))
    }
    runs, joined = view_runs(TensorInfo("int16", 2, shape, strides, offset, 0))
    covered = {element for start, end in runs for element in range(start // 2, end // 2)}
    assert covered >= elements if joined else covered == elements


def test_huge_view_stays_small():
    runs, joined = view_runs(TensorInfo("uint8", 1, (3, 10**9), (10**10, 2), 0, 3 * 10**10))
    assert (len(runs), joined) == (3, True)


@pytest.mark.parametrize(
    ("offset", "caption"),
    [
        (-8, "starts 8 bytes before the storage."),
        (38, "starts at byte 38 of the storage and ends 2 bytes past its end."),
        (40, "starts at the first byte past the storage's end."),
        (10**6 + 40, "starts 1,000,000 bytes past the storage's end. Distances outside the storage are not to scale."),
    ],
)
def test_access_is_drawn_on_the_right_side_and_in_sight(offset, caption):
    picture = diagram(TensorInfo("float32", 4, (10,), (1,), 0, 40), Access("", offset, 4))
    assert picture.caption.startswith(f"The access of 4 bytes {caption}")
    assert picture.view.bars == [picture.storage]
    assert (picture.access.x < picture.storage.x) == (offset < 0)
    assert (picture.access.x >= sum(picture.storage)) == (offset >= 40)
    assert picture.access.x >= 0 and sum(picture.access) <= 100.001


def test_second_view_is_on_the_same_scale():
    column = TensorInfo("float32", 4, (5,), (2,), 0, 40)
    picture = diagram(column, None, TensorInfo("float32", 4, (5,), (1,), 0, 40))
    assert len(picture.view.bars) == 5
    assert picture.touched.bars == [(picture.storage.x, picture.storage.width / 2)]
