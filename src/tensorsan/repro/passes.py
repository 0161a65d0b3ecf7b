"""The passes that make a program smaller. Each offers candidates to a Search."""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tensorsan.repro.buffers import Buffer, Fill, Number, Random
from tensorsan.repro.code import Call, leaves, transform
from tensorsan.repro.cutting import cut_dimensions
from tensorsan.repro.fault import ADDRESSING
from tensorsan.repro.program import Variable, buffers, with_value
from tensorsan.repro.search import Search, minimize

# So many values are quicker to read than any formula.
FEW_VALUES = 4
MAX_ATTEMPTS = 80
MAX_COMPACTED = 1 << 20


def _offer(search: Search, place: int, value: Any) -> bool:
    return search.attempt(with_value(search.best, place, value))


def drop_statements(search: Search) -> None:
    for statement in reversed(search.best):
        if not isinstance(statement.value, Buffer):
            search.attempt(tuple(other for other in search.best if other is not statement))


def drop_arguments(search: Search) -> None:
    for place in range(len(search.best)):
        # Dropping an argument may drop its tensor too, which comes earlier.
        place -= len(search.best)
        while -place <= len(search.best) and isinstance(call := search.best[place].value, Call):
            if not any(_offer(search, len(search.best) + place, fewer) for fewer in _with_fewer_arguments(call)):
                break


def _with_fewer_arguments(call: Call) -> Iterator[Call]:
    if call.fixed:
        return
    if call.kwargs:
        yield replace(call, kwargs=())
    for place in range(len(call.kwargs)):
        yield replace(call, kwargs=call.kwargs[:place] + call.kwargs[place + 1 :])
    if call.args:
        yield replace(call, args=call.args[:-1])
    # Lists of tensors that are equally long, as an optimizer's are, belong together.
    for length in {len(a) for a in call.args if type(a) in (list, tuple) and len(a) > 1 and any(leaves(a, Variable))}:
        for part in (slice(length // 2), slice(length // 2, None)):
            yield replace(
                call, args=tuple(a[part] if type(a) in (list, tuple) and len(a) == length else a for a in call.args)
            )


def simplify_layouts(search: Search) -> None:
    for place, buffer in buffers(search.best):
        simpler = [buffer.compact()] if not buffer.is_plain and math.prod(buffer.sizes) <= MAX_COMPACTED else []
        simpler += [buffer.trimmed(*margins) for margins in ((0, 0), (0, 1), (1, 1), (0, 8), (8, 8), (64, 64))]
        any(_offer(search, place, candidate) for candidate in simpler)
        if buffer.requires_grad:
            _offer(search, place, replace(search.best[place].value, requires_grad=False))


def replace_data(search: Search) -> None:
    """By zeros; or by ones, a range or seeded random values, where those cannot be bad indices of their own."""
    for place, buffer in buffers(search.best):
        fills: list[Fill] = [0]
        if search.kind not in ADDRESSING or (buffer.is_float and not buffer.values):
            fills += [1, "range", Random()] if buffer.dtype != "bool" else [1, Random()]
        if not buffer.values:
            is_count = not buffer.is_float and buffer.is_constant  # Such as lengths, which go with a dimension.
            fills = [] if is_count else fills[: fills.index(buffer.fill) if buffer.fill in fills else None]
        any(_offer(search, place, replace(buffer, fill=fill, values={})) for fill in fills)


def isolate_values(search: Search) -> None:
    """Keeps only the values that matter, such as one bad index among thousands."""
    for place, buffer in buffers(search.best):
        if buffer.values and buffer.fill != 0 and (buffer.is_float or not buffer.is_constant):
            _offer(search, place, replace(buffer, fill=0))
        _isolate(search, place)
        buffer = search.best[place].value
        if len(buffer.values) <= FEW_VALUES:
            continue
        # Zero will not do for the rest, but something else may.
        everything = list(buffer.values.values())
        fills = [1, Random() if buffer.is_float else Random(min(everything), max(everything))]
        if not any(_offer(search, place, replace(buffer, fill=fill, values={})) for fill in fills):
            middle = 1 if buffer.is_float else sorted(everything)[len(everything) // 2]
            if buffer.fill == 0 and buffer.numel <= 2 * len(buffer.values):
                spelled = {flat: buffer.values.get(flat, 0) for flat in range(buffer.numel)}
                _isolate(search, place, replace(buffer, fill=middle, values=spelled))


def _isolate(search: Search, place: int, start: Buffer | None = None) -> None:
    buffer: Buffer = start or search.best[place].value

    def works(kept: list[int]) -> bool:
        is_simpler = len(kept) < len(search.best[place].value.values)
        return is_simpler and _offer(search, place, replace(buffer, values={k: buffer.values[k] for k in kept}))

    # The odd ones out are the likeliest to matter.
    if len(buffer.values) > FEW_VALUES and "complex" not in buffer.dtype:
        odd = [flat for flat, value in buffer.values.items() if not math.isfinite(value)][:1]
        odd += [pick(buffer.values, key=buffer.values.__getitem__) for pick in (max, min)]
        if any(works([flat]) for flat in odd):
            return
    minimize(sorted(buffer.values), works, MAX_ATTEMPTS)


def is_plain_number(value: Number) -> bool:
    """Whether it says nothing about where it came from."""
    return not isinstance(value, (float, complex)) or value in (0, 1, -1) or not cmath.isfinite(value)


def stand_ins(value: float | complex) -> list[float]:
    """Plainer numbers that may do as well. The last are powers of two on each side of it."""
    size = abs(value)
    power = math.copysign(2.0 ** min(math.floor(math.log2(size)), 1022), value.real)
    return [math.copysign(1.0, value.real), 0.0] + ([] if abs(power) == size else [power, 2 * power])


def round_numbers(search: Search) -> None:
    """Replaces floating-point values, in tensors and among the arguments, by plain ones."""
    for place in range(len(search.best)):
        buffer = search.best[place].value
        numbers = [*buffer.values.values(), buffer.fill] if isinstance(buffer, Buffer) else []
        numbers += [*leaves(buffer, float), *leaves(buffer, complex)]
        odd = list(dict.fromkeys(number for number in numbers if not is_plain_number(number)))
        if len(odd) > FEW_VALUES:
            any(_replace(search, place, {n: stand_ins(n)[side] for n in odd}) for side in (-2, -1))
        for number in odd[:MAX_ATTEMPTS]:
            any(_replace(search, place, {number: other}) for other in stand_ins(number))


def blank_strings(search: Search) -> None:
    for place in range(len(search.best)):
        value = search.best[place].value
        for text in dict.fromkeys(itertools.chain[Any](leaves(value, str), leaves(value, bytes))):
            blanks = ["", "x", "x" * len(text)] if isinstance(text, str) else [b"", b"x", b"x" * len(text)]
            blanks = blanks[: blanks.index(text)] if text in blanks else blanks
            any(_replace(search, place, {text: blank}) for blank in blanks)


def _replace(search: Search, place: int, changes: dict[Any, Any]) -> bool:
    def change(leaf: Any) -> Any:
        return changes.get(leaf, leaf) if type(leaf) in (float, complex, str, bytes) else leaf

    value = search.best[place].value
    if isinstance(value, Buffer):
        values = {flat: change(number) for flat, number in value.values.items()}
        return _offer(search, place, replace(value, fill=change(value.fill), values=values))
    return _offer(search, place, transform(value, change))


Pass = Callable[[Search], None]
# Values go before dimensions: a cut could turn a good index into a bad one.
PASSES: dict[str, Pass] = {
    "dropping steps": drop_statements,
    "dropping arguments": drop_arguments,
    "replacing data": replace_data,
    "isolating values": isolate_values,
    "simplifying layouts": simplify_layouts,
    "rounding numbers": round_numbers,
    "blanking strings": blank_strings,
    "cutting dimensions": cut_dimensions,
}
