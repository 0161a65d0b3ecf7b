"""Which writes no run of a program can read, on made-up sources."""

import textwrap

import pytest

from tensorsan.rules import dead_store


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
        ("y[0] = (", False),
    ],
)
def test_dead_stores(rest, is_never_read):
    source = "def f(x):\n    y = x[mask]\n" + textwrap.indent(rest, "    ") + "\nprint(y)\n"
    assert dead_store.is_never_read(source, 2, 3) == is_never_read
