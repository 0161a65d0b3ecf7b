"""Guesses which dimensions and integer arguments must change together. Experiments then show which guess holds."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tensorsan.checker.variants import Slot, Variant

MOST_SPLITS = 8
LARGEST_INTEGER = 1 << 24  # A larger one may be an address or a handle.


@dataclasses.dataclass(frozen=True)
class Axis:
    """One size, in all the places where it stands."""

    equal: tuple[Slot, ...]
    multiples: tuple[tuple[Slot, int], ...] = ()  # Each is proportional to this power of the size.
    neighbours: tuple[Slot, ...] = ()  # Each keeps its difference from the size, as the length of offsets does.

    @property
    def slots(self) -> set[Slot]:
        return {*self.equal, *self.neighbours, *(slot for slot, _ in self.multiples)}

    @property
    def is_integer(self) -> bool:
        return self.equal[0].tensor is None

    def size(self, variant: Variant) -> int:
        return variant[self.equal[0]]

    def at(self, variant: Variant, size: int) -> Variant:
        old = self.size(variant)
        sizes = dict.fromkeys(self.equal, size)
        sizes |= {slot: max(variant[slot] * size**power // old**power, 1) for slot, power in self.multiples}
        sizes |= {slot: max(variant[slot] + size - old, 1) for slot in self.neighbours}
        return variant.resized(sizes)


def groups(variant: Variant) -> list[Axis]:
    """The dimensions of each size, smallest first. One of size 1 may be there to be broadcast, and is left alone."""
    dimensions = [slot for slot in variant.slots if slot.tensor is not None and all(variant.shapes[slot.tensor])]
    sizes = sorted({variant[slot] for slot in dimensions})
    sizes = [size for size in sizes if size > 1] or sizes
    return [Axis(tuple(slot for slot in dimensions if variant[slot] == size)) for size in sizes]


def integers(variant: Variant) -> list[Axis]:
    return [Axis((slot,)) for slot in variant.slots if slot.tensor is None and 1 < variant[slot] < LARGEST_INTEGER]


def guesses(variant: Variant, group: Axis) -> list[Axis]:
    """What may have to follow a group, from the least to the most."""
    size, owners = group.size(variant), {slot.tensor for slot in group.equal}
    counts, products = with_integers(variant, group), _products(variant, group)
    # A tensor that has this size itself does not take another of its dimensions from it.
    others = [slot for slot in variant.slots if slot.tensor is not None and slot.tensor not in owners]
    neighbours = tuple(slot for slot in others if variant[slot] == size + 1)
    rest = [slot for slot in variant.slots if slot not in group.equal and variant[slot] > size > 1]
    multiples = tuple((slot, products.get(variant[slot], 1)) for slot in rest if variant[slot] % size == 0)
    elsewhere = tuple(each for each in multiples if each[0].tensor not in owners)
    candidates = [
        group,
        counts,
        with_products(variant, group),
        Axis(counts.equal, counts.multiples, neighbours),
        Axis(counts.equal, tuple(dict(elsewhere + counts.multiples).items())),
    ]
    return list(dict.fromkeys(candidates))


def with_integers(variant: Variant, group: Axis) -> Axis:
    """The group, with each integer that repeats its size, or a count of elements or bytes that the size is part of."""
    size, products = group.size(variant), _products(variant, group)
    for index, shape in enumerate(variant.shapes):
        if power := sum(slot.tensor == index for slot in group.equal):
            products.setdefault(math.prod(shape) * variant.dtypes[index].itemsize, power)
    slots = [axis.equal[0] for axis in integers(variant)]
    equal = tuple(slot for slot in slots if variant[slot] == size)
    counts = tuple((slot, products[variant[slot]]) for slot in slots if variant[slot] in products and slot not in equal)
    return Axis(group.equal + equal, counts)


def with_products(variant: Variant, group: Axis) -> Axis:
    """Also with each dimension of another tensor that is such a count, as that of a flat output is."""
    counts, products = with_integers(variant, group), _products(variant, group)
    owners = {None, *(slot.tensor for slot in group.equal)}
    flat = [slot for slot in variant.slots if slot.tensor not in owners and variant[slot] in products]
    return Axis(counts.equal, (*counts.multiples, *((slot, products[variant[slot]]) for slot in flat)))


def with_neighbours(variant: Variant, axis: Axis) -> Axis:
    """Also with each integer that is one more than the size."""
    slots = [each.equal[0] for each in integers(variant) if each.size(variant) == axis.size(variant) + 1]
    return dataclasses.replace(axis, neighbours=tuple(slots))


def _products(variant: Variant, group: Axis) -> dict[int, int]:
    """The products of adjacent dimensions that include the group's, each with how many of them it includes."""
    products = {}
    for index, shape in enumerate(variant.shapes):
        for first, end in itertools.combinations(range(len(shape) + 1), 2):
            if power := sum(Slot(index, place) in group.equal for place in range(first, end)):
                products[math.prod(shape[first:end])] = power
    return products


def is_square(group: Axis) -> bool:
    return len({slot.tensor for slot in group.equal}) < len(group.equal)


def splits(variant: Variant, group: Axis) -> Iterator[Axis]:
    """The parts of a group that may be equal to the rest only by chance."""
    from_start: dict[int, list[Slot]] = {}
    from_end: dict[int, list[Slot]] = {}
    for slot in group.equal:
        assert slot.tensor is not None
        from_start.setdefault(slot.place, []).append(slot)
        from_end.setdefault(slot.place - len(variant.shapes[slot.tensor]), []).append(slot)
    parts = [*from_end.values(), *from_start.values(), *([slot] for slot in group.equal)]
    proper = dict.fromkeys(tuple(part) for part in parts if len(part) < len(group.equal))
    return itertools.islice(map(Axis, proper), MOST_SPLITS)
