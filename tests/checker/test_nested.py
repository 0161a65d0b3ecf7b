"""The walk over nested arguments."""

import collections

from tensorsan.watch import nested

Pair = collections.namedtuple("Pair", "first second")


def test_leaves_come_in_order_with_their_keys():
    value = [1, {"a": (2, "bc"), "b": []}]
    assert list(nested.leaves(value)) == [((0,), 1), ((1, "a", 0), 2), ((1, "a", 1), "bc")]


def test_a_list_that_holds_itself_ends_the_walk():
    loop = []
    loop.append(loop)
    [(keys, leaf)] = nested.leaves(loop)
    assert len(keys) == nested.MAX_DEPTH and leaf is loop
    assert nested.map_leaves(lambda leaf: leaf, loop) is loop


def test_a_map_rebuilds_only_the_containers_that_change():
    untouched = [3]
    value = {"pair": Pair(1, untouched), "list": [(1,)]}
    result = nested.map_leaves(lambda leaf: 2 if leaf == 1 else leaf, value)
    assert result == {"pair": (2, [3]), "list": [(2,)]}
    assert result["pair"].second is untouched
    assert value["list"] == [(1,)]
