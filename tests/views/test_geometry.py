"""The layout arithmetic against brute force."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.geometry import Region

quick = settings(max_examples=400, derandomize=True, deadline=None, database=None)


@st.composite
def regions(draw):
    axes = draw(st.lists(st.tuples(st.integers(0, 5), st.integers(-30, 40)), max_size=4))
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    return Region(draw(st.integers(0, 60)), draw(st.sampled_from([1, 2, 4, 8])), shape, strides)


def starts(region):
    return {
        index: region.start + sum(i * stride for i, stride in zip(index, region.strides, strict=True))
        for index in itertools.product(*map(range, region.shape))
    }


def covered(region):
    return [start + byte for start in starts(region).values() for byte in range(region.itemsize)]


@quick
@given(regions(), regions())
def test_meets(a, b):
    assert a.meets(b) == b.meets(a) == bool(set(covered(a)) & set(covered(b)))


@quick
@given(regions(), st.integers(-50, 200))
def test_bounds_counts_and_overlap(region, limit):
    places = covered(region)
    assert region.empty == (not places)
    assert region.overlaps_itself == (len(set(places)) < len(places))
    if places:
        assert (region.low, region.high) == (min(places), max(places) + 1)
        assert region.bytes_below(limit) in (None, sum(place < limit for place in set(places)))


@quick
@given(regions(), st.integers(0, 80))
def test_indices_at(region, place):
    assert list(region.indices_at(place)) == [index for index, start in starts(region).items() if start == place]
