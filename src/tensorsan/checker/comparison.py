"""Whether the function's values are the reference's, as far as rounding allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from tensorsan.checker.sample import INDEX_DTYPES
from tensorsan.checker.variants import dtype_name

RELATIVE = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
TENSOR_CORES = 2e-3  # On a GPU, a product of float32 matrices may have the precision of float16.
ABSOLUTE = 0.1  # Of the relative tolerance, for results that cancel to zero. Narrow types compute in float32.
SPREAD = 4  # How many times as far as the reference itself moves under rounding errors.


class Difference(NamedTuple):
    summary: str  # Completes "the result ...".
    detail: str | None = None


def coarsest(dtypes: Iterable[Any]) -> Any:
    floats = [dtype.to_real() for dtype in dtypes if dtype.is_floating_point or dtype.is_complex]
    return max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)


def as_tensor(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    is_small = isinstance(value, int) and abs(value) < 2**63
    dtype = torch.int64 if is_small else torch.complex128 if isinstance(value, complex) else torch.float64
    return torch.tensor(value, dtype=dtype, device="cpu")


def _real(tensor: Any) -> Any:
    return torch.view_as_real(tensor.resolve_conj()).double() if tensor.is_complex() else tensor.double()


def _typical(values: Any) -> float:
    """A median, since one masked or huge element must not excuse the others."""
    sizes = values[values.isfinite() & (values != 0)].abs()
    return float(sizes.median()) if len(sizes) else 0.0


def _distance(first: Any, second: Any) -> Any:
    is_same = (first == second) | (first.isnan() & second.isnan())
    return (first - second).abs().nan_to_num(torch.inf, torch.inf).masked_fill(is_same, 0)


def _ranks_alike(keys: Any, actual: Any, expected: Any) -> bool:
    """Whether both are the places of the largest or of the smallest keys, and differ only among equal ones."""
    if actual.dtype not in INDEX_DTYPES or expected.dtype not in INDEX_DTYPES or keys.is_complex():
        return False
    keys = keys.double() if actual.dim() else keys.double().flatten()
    for dim, size in enumerate(keys.shape):
        both = [(each.unsqueeze(dim) if each.dim() == keys.dim() - 1 else each).long() for each in (actual, expected)]
        shape = both[0].shape
        if len(shape) != keys.dim() or shape[dim] > size or shape != keys.narrow(dim, 0, shape[dim]).shape:
            continue
        if any(each.min() < 0 or each.max() >= size or not each.sort(dim).values.diff(dim=dim).all() for each in both):
            continue
        for descending in (False, True):
            best = keys.sort(dim, descending).values.narrow(dim, 0, shape[dim])
            if all(torch.equal(keys.gather(dim, each), best) for each in both):
                return True
    return False


class Tolerance:
    def __init__(self, inputs: list[Any], dtypes: Iterable[Any], is_on_gpu: bool, has_floor: bool = True) -> None:
        """Without a floor, a result is not excused for being tiny beside the inputs, unless it should be zero."""
        self.has_floor = has_floor
        self.precision, self.is_on_gpu = coarsest(dtypes), is_on_gpu
        sizes = [_typical(_real(tensor)) for tensor in inputs if tensor.is_floating_point() or tensor.is_complex()]
        self.scale = min(max(sizes, default=1) or 1, 1)
        self.keys = inputs[0] if inputs else None
        # The relative error to give inputs. That of a sum grows with its length, and narrow types add up in float32.
        longest = max((tensor.numel() for tensor in inputs), default=0)
        adding = min(torch.finfo(self.precision).eps, torch.finfo(torch.float32).eps) * math.sqrt(longest) / SPREAD
        self.error: float = max(torch.finfo(self.precision).eps, adding)

    def difference(
        self, actual: Any, expected: Any, others: Callable[[], list[Any]], usual: Any = None
    ) -> Difference | None:
        """`others` gives what the reference makes of inputs with rounding errors. It is asked only when in doubt.

        `usual` is a result of the same kind, for the scale of one that may have cancelled to nothing.
        """
        if actual.shape != expected.shape:
            return Difference(f"has the shape {list(actual.shape)}, and the reference's has {list(expected.shape)}")
        if actual.is_complex() != expected.is_complex():
            return dtype_difference(actual, expected)
        is_exact = not any(each.is_floating_point() or each.is_complex() for each in (actual, expected))
        wrong = actual != expected.to(actual.dtype) if is_exact else self._far(actual, expected, [], usual)
        if not wrong.any() or (self.keys is not None and _ranks_alike(self.keys, actual, expected)):
            return None
        alike = [other for other in others() if other.shape == expected.shape]
        if is_exact:
            # Near a tie or a threshold, either answer is right. A few such places escape each set of errors.
            unsure = torch.zeros_like(wrong)
            for other in alike:
                unsure |= other != expected
            wrong &= ~unsure
            if wrong.sum() <= unsure.sum() // 4:
                return None
        elif not (wrong := self._far(actual, expected, alike, usual)).any():
            return None
        first = tuple(wrong.nonzero()[0].tolist())
        values = f"{_number(actual[first])}, and the reference's is {_number(expected[first])}"
        if not first:
            return Difference(f"is {values}")
        summary = f"differs from the reference's in {int(wrong.sum()):,} of {wrong.numel():,} elements"
        last = f"; the last that differs is {wrong.nonzero()[-1].tolist()}" * bool(wrong.sum() > 1)
        return Difference(summary, f"element {list(first)} is {values}{last}")

    def _far(self, actual: Any, expected: Any, others: list[Any], usual: Any) -> Any:
        precision = coarsest([self.precision, actual.dtype, expected.dtype])
        relative = RELATIVE.get(precision, 2 * torch.finfo(precision).eps)
        absolute = ABSOLUTE * min(relative, RELATIVE[torch.float32]) * self.scale
        if self.is_on_gpu and precision == torch.float32:
            relative = TENSOR_CORES
        right = _real(expected)
        typical = max(_typical(right), 0 if usual is None else _typical(_real(as_tensor(usual))))
        allowed = relative * (right.nan_to_num(0, 0, 0).abs() + typical) + absolute * (self.has_floor or not typical)
        if others:
            spread = torch.stack([_distance(_real(other), right) for other in others]).amax(0)
            allowed = allowed + SPREAD * (spread + spread.nan_to_num(0, 0).median())
        far = _distance(_real(actual), right) > allowed
        return far.any(-1) if expected.is_complex() else far


def dtype_difference(actual: Any, expected: Any) -> Difference:
    return Difference(f"is {dtype_name(actual.dtype)}, and the reference's is {dtype_name(expected.dtype)}")


def _number(element: Any) -> str:
    value = element.item()
    return str(value) if isinstance(value, int) else f"{value:.{12 if element.dtype == torch.float64 else 7}g}"
