"""Views and memory that exist only as numbers, for the tests of pure rules."""

import itertools
import re

from tensorsan.geometry import View, dense_strides

BASE = 1 << 20


def view(sizes, steps=None, offset=0, dtype="float32", base=BASE):
    """`steps` and `offset` count elements. Without `steps` it is contiguous."""
    itemsize = int(re.search(r"\d+", dtype)[0]) // 8
    strides = dense_strides(sizes, itemsize) if steps is None else tuple(step * itemsize for step in steps)
    return View(base + offset * itemsize, base, 1 << 16, dtype, itemsize, sizes, strides)


class Memory:
    def __init__(self):
        self.values = {}

    def tensor(self, rows):
        """An int64 vector or matrix with these elements."""
        is_matrix = isinstance(rows[0], list)
        sizes = (len(rows), len(rows[0])) if is_matrix else (len(rows),)
        made = view(sizes, dtype="int64", base=BASE * (2 + len(self.values)))
        self.values.update(zip(made.span[::8], itertools.chain(*rows) if is_matrix else rows, strict=True))
        return made

    def first_outside(self, searched, low, high):
        addresses = map(searched.address_of, itertools.product(*map(range, searched.sizes)))
        return next((address for address in addresses if not low <= self.values[address] <= high), None)

    def integer(self, address, itemsize):
        return self.values[address]
