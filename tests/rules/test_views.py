"""The rules about layouts and about writes outside a view, on made-up views."""

import itertools
import random

import pytest
from support.made_up import BASE, view

from tensorsan.events import Operand
from tensorsan.geometry import dense_strides
from tensorsan.rules import outside_view, strides

ITEM = 4


def addresses(of):
    indices = itertools.product(*map(range, of.sizes))
    return {of.data + sum(i * stride for i, stride in zip(index, of.strides, strict=True)) for index in indices}


def sliced_views(seed):
    """Permuted slices of contiguous tensors, each with a gap among the bytes that it would take if it were dense."""
    chance = random.Random(seed)
    for _ in range(300):
        whole = tuple(chance.randint(2, 7) for _ in range(chance.randint(1, 3)))
        skips = [chance.randint(1, 2) for _ in whole]
        sizes = [chance.randint(1, (size + skip - 1) // skip) for size, skip in zip(whole, skips, strict=True)]
        steps = [step * skip for step, skip in zip(dense_strides(whole, 1), skips, strict=True)]
        order = chance.sample(range(len(whole)), len(whole))
        made = view(tuple(sizes[d] for d in order), [steps[d] for d in order], chance.randint(0, 9))
        if not made.is_dense:
            yield made


def test_elements_are_told_from_gaps():
    for each in sliced_views(0):
        around = range(each.data - 2 * ITEM, each.span.stop + 2 * ITEM, ITEM)
        assert {address for address in around if outside_view.has_element_at(each, address)} == addresses(each)


def test_a_dense_write_is_proof_and_a_write_past_the_span_is_not():
    for each in sliced_views(1):
        stray = set(range(each.data, each.data + each.numel * ITEM, ITEM)) - addresses(each)
        assert outside_view.fills_misreading(each, range(min(stray), max(stray) + ITEM))
        assert not outside_view.fills_misreading(each, range(min(stray), each.span.stop + 9 * ITEM))


@pytest.mark.parametrize(
    ("sizes", "steps", "elements", "is_declared", "is_attributed", "severity"),
    [
        ((8,), (1,), (18, 20), True, True, "error"),
        ((8,), (1,), (18, 20), True, False, "note"),
        ((8,), (1,), (18, 20), False, True, "note"),
        ((8,), (1,), (9, 19), True, True, "note"),
        ((), (), (11, 15), True, True, "error"),
        ((), (), (11, 15), False, True, None),
        ((4,), (3,), (11, 13), False, True, "warning"),
        ((4,), (3,), (11, 13), False, False, "note"),
        ((4,), (3,), (11, 22), False, True, "note"),
    ],
)
def test_severity_of_a_stray_write(sizes, steps, elements, is_declared, is_attributed, severity):
    damage = range(*(BASE + element * ITEM for element in elements))
    operand = Operand(position=0, view=view(sizes, steps, 10), has_extent=is_declared)
    found = outside_view.judge(operand, damage, is_attributed)
    assert (found and found.severity) == severity


@pytest.mark.parametrize(
    ("sizes", "steps", "is_square"),
    [
        ((4, 4), (1, 4), True),
        ((4, 6), (1, 4), False),
        ((2, 3, 3, 3), (27, 1, 9, 3), True),
        ((3, 1, 3), (1, 1, 3), True),
    ],
)
def test_squares(sizes, steps, is_square):
    assert strides.is_square(view(sizes, steps)) == is_square


@pytest.mark.parametrize(
    ("sizes", "steps", "taken_for"),
    [
        ((3, 4), (4, 1), []),
        ((3, 4), (1, 3), []),
        ((3, 4), (8, 1), [(4, 1)]),
        ((3, 4), (8, 2), [(4, 1), (8, 1)]),
        ((3, 4), (0, 1), [(4, 1)]),
    ],
)
def test_misreadings(sizes, steps, taken_for):
    assert [taken.steps for taken in strides.misreadings(view(sizes, steps))] == taken_for


@pytest.mark.parametrize(
    ("steps", "offset", "integers", "is_listed", "may_be_told"),
    [
        ((1, 3), 0, [3, 4, 1, 3], True, True),
        ((1, 3), 0, [4, 12], True, True),
        ((1, 3), 0, [3, 4], False, True),
        ((1, 3), 0, [5], False, False),
        ((4, 1), 6, [6], False, True),
        ((4, 1), 6, [24], False, True),
        ((4, 1), 6, [3], False, False),
        ((4, 1), 0, [0], False, False),
    ],
)
def test_what_a_calls_integers_tell(steps, offset, integers, is_listed, may_be_told):
    given = view((3, 4), steps, offset)
    assert (strides.lists_strides(given, integers), strides.may_be_told(given, integers)) == (is_listed, may_be_told)


def test_a_stray_write_is_charged_to_a_writable_view_that_ends_before_it():
    address = BASE + 20 * ITEM
    likeliest_first = [
        (view((8,), (1,), 10), False),
        (view((8,), (1,), 22), False),
        (view((8,), (1,), 12), True),
        (view((8,), (1,), base=2 * BASE), False),
    ]
    distances = [outside_view.distance(each, address, read_only) for each, read_only in likeliest_first]
    assert distances == sorted(set(distances))
