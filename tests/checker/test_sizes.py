"""Other sizes: what is a fault, what is only a gap, and how small a failure gets."""

import functools
import random

import numpy
import pytest
import torch
from checker.checking import dense_floats, findings_of, pasted, written
from support import build

import tensorsan
from tensorsan.checker import axes, shrinking, variants
from tensorsan.checker.sample import Sample


def twice(x, out, n):
    dense_floats(x, out)
    build.plain().twice(x.data_ptr(), out.data_ptr(), n)


def test_a_length_that_is_rounded_up_in_a_custom_operator():
    with torch.library._scoped_library("checked", "DEF") as library:
        library.define("rounded(Tensor x) -> Tensor")
        library.impl("rounded", lambda x: (out := torch.empty(x.shape), twice(x, out, -(-len(x) // 16) * 16))[0], "CPU")
        [finding] = findings_of(lambda x: torch.ops.checked.rounded(x.detach()), torch.randn(64))
    assert finding.kind.startswith("out-of-bounds") and finding.message.endswith("when x is float32[1]")
    assert "multiples of 16" in finding.notes[-1]
    assert pasted(finding.notes[0])["x"].shape == (1,)


def test_a_tail_that_is_dropped_from_an_output_argument_with_its_size():
    [finding] = findings_of(lambda x, out, n: twice(x, out, n // 4 * 4), torch.randn(32), torch.zeros(32), 32)
    assert "leaves 1 element of out unwritten, when x is float32[1], out is float32[1] and n is 1" in finding.message


def with_a_limit(x):
    return written(x, 301)


def scale_blocks_(x):
    x[: len(x) // 8 * 8] *= 3


@pytest.mark.parametrize(
    ("function", "arguments", "smallest"),
    [
        (lambda x: written(x, x.numel() // 8 * 8), [(8, 16)], "x is float32[1, 1]"),  # Only with both sizes odd.
        (lambda x: written(x, x.numel() // 4 * 4), [(100,)], "x is float32[1]"),
        (lambda x: written(x, len(x) - (len(x) % 64 == 0)), [(100,)], "x is float32[64]"),
        (lambda x, factor: written(x, len(x) // 4 * 4) * factor, [(16,), 2], "x is float32[1]"),
        (with_a_limit, [(20,)], "x is float32[302]"),
        (lambda x: written(x, x.numel() if x.dtype != torch.half else len(x) // 8 * 8), [(16,)], "x is float16[1]"),
        (scale_blocks_, [(16,)], "x is float32[1]"),
    ],
)
def test_the_smallest_failing_size_is_given(function, arguments, smallest):
    [finding] = findings_of(function, *(torch.randn(each) if type(each) is tuple else each for each in arguments))
    assert (finding.kind, finding.message.rpartition("when ")[2]) == ("uninitialized-read", smallest)


def test_a_failure_of_the_sample_itself_is_shrunk():
    [finding] = findings_of(lambda x: written(x, 37), torch.randn(1000))
    assert finding.message.endswith("on the sample itself")
    assert pasted(finding.notes[-1])["x"].shape == (38,)


def test_a_failure_of_a_layout_is_shrunk():
    def in_memory_order(x):
        return (x.as_strided(x.shape, (x.shape[1], 1)) if x.t().is_contiguous() else x).detach().clone()

    [finding] = findings_of(in_memory_order, torch.randn(9, 20))
    x = pasted(finding.notes[-1])["x"]
    assert x.shape == (2, 2) and not torch.equal(in_memory_order(x), x)


def test_a_constant_size_is_a_gap_and_no_fault(capsys):
    tensorsan.check(lambda x, out: twice(x, out, 48), torch.randn(48), torch.zeros(48))
    assert "unchecked: some sizes of x.shape[0]: at 47, twice" in capsys.readouterr().err


def test_equal_dimensions_and_their_integers_change_together(capsys):
    def product(a, b, c, m, n, k):
        dense_floats(a, b, c)
        build.plain().product(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k)

    tensorsan.check(product, torch.randn(4, 6), torch.randn(6, 5), torch.zeros(4, 5), 4, 5, 6)
    assert capsys.readouterr().err == ""


def test_a_failure_on_other_shapes_than_squares_is_a_gap(capsys):
    """A function that is meant only for squares fails in the same way as one that mixes its sizes up."""
    tensorsan.check(lambda x: written(x, len(x) ** 2), torch.randn(3, 3))
    gap = "shapes that are not square: the function leaves 9 elements of a result or gradient unwritten, when x is"
    assert f"{gap} float32[3, 6]" in capsys.readouterr().err


def test_an_inner_dimension_that_has_to_follow_is_no_gap(capsys):
    def product(a, x):
        dense_floats(a, x)
        return written(a, len(a) * len(x)).sum(1)

    tensorsan.check(product, torch.randn(3, 3), torch.randn(3))
    assert "not square" not in capsys.readouterr().err


def test_an_array_that_is_not_copied_sets_a_limit(capsys):
    tensorsan.check(lambda x, table: written(x, len(table)), torch.randn(20), numpy.ones(40))
    assert "unchecked: some sizes of x.shape[0]: at 41" in capsys.readouterr().err


def test_indices_stay_in_range(capsys):
    def picked(table, rows):
        dense_floats(table)
        rows, out = rows.long().contiguous(), torch.empty(len(rows))
        build.plain().pick(table.data_ptr(), rows.data_ptr(), out.data_ptr(), len(rows))
        return out

    tensorsan.check(picked, torch.randn(10), torch.tensor([9, 0, 3]))
    assert capsys.readouterr().err == ""


def refusing(x):
    assert len(x) % 16 == 0
    return written(x, len(x) // 16 * 16)


def in_groups(x, groups):
    out, used = torch.empty(x.shape), len(x) // groups * groups
    out[:used] = x[:used].reshape(groups, -1).softmax(1).flatten()
    return out


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (refusing, [(32,)]),
        (in_groups, [(32,), 8]),
        (lambda x: written(x, len(x) // 3 * 3), [(12,)]),  # Triples.
        (lambda x: written(x, len(x) // 2 * 2), [(16,)]),  # Pairs.
        (lambda x, scales: written(x, 32 * len(scales)), [(128,), (4,)]),
        (lambda x, workspace: written(x, min(len(x), len(workspace))), [(50,), (199,)]),
        (lambda x, most: written(x, most), [(50,), 64]),
        (lambda x: written(x, 64), [(50,)]),
        (functools.partial(written, count=64), [(50,)]),
        (lambda x: x.copy_(x.flip(0)), [(8,)]),  # The middle element stays.
        (lambda x, shift: x.copy_(x.roll(shift)), [(8,), 17]),
    ],
)
def test_relations_that_resizing_breaks_are_no_fault(function, arguments):
    assert tensorsan.check(function, *(torch.randn(a) if type(a) is tuple else a for a in arguments)) is None


def test_shrinking_finds_any_threshold():
    for threshold in random.Random(0).sample(range(1, 5000), 200):
        assert shrinking.smallest(5000, threshold.__le__) == threshold


def test_a_resized_index_never_leaves_its_range_and_offsets_keep_their_end():
    generator = random.Random(0)
    for _ in range(200):
        rows, size, kind = generator.randrange(8, 60), generator.randrange(1, 200), generator.randrange(3)
        low = (0, -1, -rows)[kind]
        indices = torch.tensor([rows - 1, low, *(generator.randrange(low, rows) for _ in range(3))], dtype=torch.int32)
        offsets = torch.tensor([0, generator.randrange(rows), rows])
        sample = Sample(print, (torch.randn(rows), indices, offsets), {})
        start = variants.Variant.of(sample)
        table, indices, offsets = variants.build(sample, axes.groups(start)[-1].at(start, size))
        assert len(table) == size == offsets[-1] and offsets.tolist() == sorted(offsets.tolist())
        assert indices.dtype == torch.int32 and -size <= indices.min() and indices.max() < size
