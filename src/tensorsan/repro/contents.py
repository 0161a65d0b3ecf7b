"""Reads a snapshot's bytes as numbers."""

from __future__ import annotations

import array
import cmath
import collections
import contextlib
import itertools
import struct
from collections.abc import Sequence

from tensorsan.repro.buffers import Fill, Number, Random
from tensorsan.repro.tape import Tensor

FORMATS = {
    **{"bool": "?", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"},
    **{"int64": "q", "uint64": "Q", "float32": "f", "float64": "d", "complex64": "f", "complex128": "d"},
}
# Of more elements than this, only the extremes are kept: at first, and at all.
ROUGH_ELEMENTS = 1 << 12
MAX_ELEMENTS = 1 << 20
MAX_SCANNED = 1 << 26  # For the values that stand out, where most are the same.


def decode(dtype: str, data: bytes) -> Sequence[Number]:
    """Nothing for a dtype that has no literals."""
    if dtype == "float16":
        return struct.unpack_from(f"{len(data) // 2}e", data)
    if dtype == "bfloat16":
        wide = bytearray(len(data) // 2 * 4)
        wide[2::4], wide[3::4] = data[0 : len(wide) // 2 : 2], data[1::2]
        return array.array("f", bytes(wide))
    if dtype not in FORMATS:
        return ()
    size = struct.calcsize(FORMATS[dtype])
    numbers: Sequence[Number] = memoryview(data)[: len(data) // size * size].cast(FORMATS[dtype])  # type: ignore[call-overload]
    return list(map(complex, numbers[::2], numbers[1::2])) if "complex" in dtype else numbers


def contents(tensor: Tensor, rough: bool, whole: bool = False) -> tuple[Fill, dict[int, Number]]:
    """A fill, and the other values by their places in the storage: all of it, or from the view's start to its end."""
    is_float = "float" in tensor.dtype or "complex" in tensor.dtype
    snapshot = tensor.snapshot
    numbers, first = decode(tensor.dtype, snapshot.data or b""), snapshot.start // tensor.itemsize
    if len(numbers) > ROUGH_ELEMENTS and not whole:
        start = max(tensor.offset - first - 64, 0)
        numbers, first = numbers[start : tensor.end - first + 64], first + start
    if not len(numbers):
        return (Random() if tensor.dtype in FORMATS and is_float else 0), {}

    sample = numbers[:: len(numbers) // 999 | 1]
    common, count = collections.Counter(sample).most_common(1)[0]
    is_mostly_one = count > 1 and 2 * count > len(sample)
    fill = common if is_mostly_one else 0
    if len(numbers) <= (ROUGH_ELEMENTS if rough else MAX_ELEMENTS):
        return fill, {first + place: value for place, value in enumerate(numbers) if value != fill}
    if is_mostly_one and not rough and len(numbers) <= MAX_SCANNED:
        others = (place for place, value in enumerate(numbers) if value != fill)
        return fill, {first + place: numbers[place] for place in itertools.islice(others, MAX_ELEMENTS)}
    extremes = {first + place: numbers[place] for place in _extremes(numbers, is_float)}
    return (Random() if is_float and not is_mostly_one else fill), {k: v for k, v in extremes.items() if v != fill}


def _extremes(numbers: Sequence[Number], is_float: bool) -> list[int]:
    places = range(len(numbers))
    if is_float and not cmath.isfinite(sum(numbers)):
        return [next((place for place in places if not cmath.isfinite(numbers[place])), 0)]
    if isinstance(numbers[0], complex):
        return []
    return [min(places, key=numbers.__getitem__), max(places, key=numbers.__getitem__)]


def shortest(value: float, dtype: str) -> float:
    """The number with the fewest digits that the dtype rounds to this one."""
    code = {"float32": "f", "complex64": "f", "bfloat16": "f", "float16": "e"}.get(dtype)
    if code is None:
        return value
    for digits in range(1, 10):
        rounded = float(f"{value:.{digits}g}")
        with contextlib.suppress(OverflowError):
            if struct.pack(code, rounded) == struct.pack(code, value):
                return rounded
    return value
