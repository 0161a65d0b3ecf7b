"""Makes a failing variant as small as it can be while it shows the same fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tensorsan.checker.axes import Axis
from tensorsan.checker.variants import Variant
from tensorsan.finding import Finding

ALL_UP_TO = 17
MOST_ROUNDS = 3


def same_fault(findings: Iterable[Finding], fault: Finding) -> Finding | None:
    return next((finding for finding in findings if finding.identity == fault.identity), None)


def smallest(size: int, fails: Callable[[int], bool]) -> int:
    """Tries each small size, then those around the powers of two, and bisects the last gap. `size` fails."""
    around = [2**power + step for power in range(5, size.bit_length() + 1) for step in (-1, 0, 1)]
    low = 0
    for candidate in [*range(1, ALL_UP_TO + 1), *around]:
        if candidate >= size:
            break
        if fails(candidate):
            size = candidate
            break
        low = candidate
    while size - low > 1:
        middle = (low + size) // 2
        low, size = (low, middle) if fails(middle) else (middle, size)
    return size


def shrink(variant: Variant, axes: list[Axis], fails: Callable[[Variant, Axis], bool]) -> Variant:
    """`fails` is also told which axis has changed."""

    def along(axis: Axis, start: Variant) -> Variant:
        size = smallest(axis.size(start), lambda size: fails(axis.at(start, size), axis))
        return start if size == axis.size(start) else axis.at(start, size)

    for _ in range(MOST_ROUNDS):
        before = variant
        for axis in axes:
            variant = along(axis, variant)
        if variant == before or len(axes) == 1:
            break
    return variant
