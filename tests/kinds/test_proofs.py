"""The pure rules that part a proof from a note, on made-up views and sources."""

import itertools
import random
import textwrap

import pytest

from tensorsan.diagnose import dead_store, outside_view, strides
from tensorsan.finding import Frame
from tensorsan.geometry import View, dense_strides

BASE, ITEM = 1 << 20, 4


def view(sizes, steps, offset=0):
    return View(BASE + offset * ITEM, BASE, 1 << 16, "float32", ITEM, sizes, tuple(step * ITEM for step in steps))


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
    found = outside_view.claim(view(sizes, steps, 10), "x", damage, is_declared, is_attributed)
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
    ("rest", "is_never_read"),
    [
        ("y[0] = 0", True),
        ("y += 1\ny[1:].mul_(2).add_(1)", True),
        ("y[0] = 0\nif debug:\n    print(y)", False),
        ("y[0] = 0\nreturn lambda: y", False),
        ("z = y.zero_()", False),
        ("kept.append(y.zero_())", False),
        ("z[0] = y[0] = 0", False),
        ("y[0] = 0\nglobal y", False),
        ("y.zero_().sum()", False),
    ],
)
def test_dead_stores(tmp_path, rest, is_never_read):
    source = tmp_path / "program.py"
    source.write_text("def f(x):\n    y = x[mask]\n" + textwrap.indent(rest, "    ") + "\nprint(y)\n")
    assert dead_store.is_never_read(Frame(str(source), 2), Frame(str(source), 3)) == is_never_read
