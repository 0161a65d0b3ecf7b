"""What a replay has produced, and whether two replays agree."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorsan.events import Form
from tensorsan.geometry import View
from tensorsan.watch import nested
from tensorsan.watch.foreign_call import ForeignCall, operands_in
from tensorsan.watch.replay import memory

MAX_DEPTH = 4
MAX_ITEMS = 256
# Summing in another order changes the last digits. A wrong element changes far more. Keyed by size in bytes.
TOLERANCE = {8: 1e-4, 4: 1e-3, 2: 5e-2}


@dataclass(frozen=True)
class Values:
    dtype: str
    shape: tuple[int, ...]
    data: bytes
    is_contiguous: bool = field(compare=False)  # Where it came from. `data` is always in logical order.

    @classmethod
    def of(cls, view: View) -> Values:
        return cls(view.dtype, view.sizes, memory.contents(view), view.is_contiguous)

    def differing(self, other: Values) -> Any:
        """A mask of the elements whose bytes differ, for two of the same shape."""
        return (memory.tensor_of(self.data) != memory.tensor_of(other.data)).view(*self.shape, -1).any(-1)


def with_operands(result: Any, call: ForeignCall) -> list[Any]:
    """All that a call has produced: its result, and what its operands hold afterwards."""
    return [*flatten(result), *(Values.of(operand.view) for operand in call.operands)]


def flatten(result: Any) -> list[Values | float | int]:
    """The tensors, arrays and numbers in a result. Anything else may rightly depend on a layout."""
    flat: list[Values | float | int] = []
    for _, leaf in nested.leaves(result, _first_items, MAX_DEPTH):
        if isinstance(leaf, (int, float)):
            flat.append(leaf)
        elif nested.items(leaf) is None:  # A container is a leaf only where it lies too deep.
            found = operands_in(leaf)[:1]
            flat += [Values.of(each.view) for each in found if each.form is not Form.ADDRESS and not each.is_broken]
    return flat


def _first_items(value: Any) -> nested.Items | None:
    items = nested.items(value)
    return None if items is None else itertools.islice(items, MAX_ITEMS)


def agree(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        both_nan = math.isnan(first) and math.isnan(second)
        return both_nan or math.isclose(first, second, rel_tol=TOLERANCE[4], abs_tol=TOLERANCE[8])
    if first == second or not isinstance(first, Values) or not isinstance(second, Values):
        return bool(first == second)
    return (first.dtype, first.shape) == (second.dtype, second.shape) and _are_close(first, second)


def _are_close(first: Values, second: Values) -> bool:
    dtype = getattr(torch, first.dtype, None)
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return False
    return tensors_agree(memory.tensor_of(first.data, dtype), memory.tensor_of(second.data, dtype))


def tensors_agree(a: Any, b: Any) -> bool:
    """For two of the same shape and dtype."""
    if not a.numel() or not (a.is_floating_point() or a.is_complex()):
        return bool(torch.equal(a, b))
    if a.is_complex():
        a, b = torch.view_as_real(a.resolve_conj()), torch.view_as_real(b.resolve_conj())
    tolerance = TOLERANCE.get(a.element_size(), TOLERANCE[2])
    a, b = a.double(), b.double()
    scale = a.nan_to_num(0, 0, 0).abs().max().item()
    return bool(torch.isclose(a, b, rtol=0, atol=tolerance * scale + 1e-6 * tolerance, equal_nan=True).all())
