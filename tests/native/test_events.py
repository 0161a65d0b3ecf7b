"""The Python side's layout arithmetic against brute force, and the log reader against torn input."""

import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.geometry import View, dense_strides
from tensorsan.log import read_log
from tensorsan.wire import type_of

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@st.composite
def views(draw):
    dimensions = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(-3, 12)), max_size=3))
    return View(4000, 8, 8000, "int32", 4, tuple(size for size, _ in dimensions), tuple(4 * s for _, s in dimensions))


def addresses(view):
    indices = itertools.product(*map(range, view.sizes))
    return {i: view.data + sum(a * b for a, b in zip(i, view.strides, strict=True)) for i in indices}


@quick
@given(views())
def test_span_and_density(view):
    found = list(addresses(view).values())
    packed = list(range(view.data, view.data + 4 * view.numel, 4))
    assert view.span == (range(min(found), max(found) + 4) if found else range(0))
    assert view.is_contiguous == (found == packed)
    assert view.is_dense == (sorted(found) == packed)


@quick
@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_index_of_inverts_any_permutation(sizes, random):
    order = random.sample(range(len(sizes)), len(sizes))
    strides = dense_strides(tuple(sizes), 4)
    view = View(64, 64, 4096, "int32", 4, tuple(sizes[d] for d in order), tuple(strides[d] for d in order))
    assert all(view.index_of(address + 3) == index for index, address in addresses(view).items())


@quick
@given(st.lists(st.one_of(st.text(), st.binary())), st.binary())
def test_the_log_reader_skips_what_is_torn(tmp_path_factory, lines, tail):
    path = tmp_path_factory.getbasetemp() / "log"
    encoded = [
        json.dumps({"count": 1, "type": f"?{x}"}).encode() if isinstance(x, str) else b"\0" + x.replace(b"\n", b"")
        for x in lines
    ]
    whole = b"".join(line + b"\n" for line in encoded)
    path.write_bytes(whole + tail.replace(b"\n", b""))
    events, end = read_log(str(path))
    assert [type_of(event) for event in events.values()] == [f"?{line}" for line in lines if isinstance(line, str)]
    assert end == len(whole)
