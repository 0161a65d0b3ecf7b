"""The passes that make a program smaller. Each offers candidates to a Search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from tensorsan.repro.buffers import Buffer, Fill, Number, Random
from tensorsan.repro.code import Call, Source, is_series, keys, leaves, transform, with_keys
from tensorsan.repro.cutting import cut_dimensions
from tensorsan.repro.fault import ADDRESSING
from tensorsan.repro.numbers import LARGEST_CONSTANT, LARGEST_OPTION, Sizes, numbers_in
from tensorsan.repro.program import Program, Variable, buffers, with_value
from tensorsan.repro.search import Search, minimize

# So many values are quicker to read than any formula.
FEW_VALUES = 4
MAX_OFFERS = 80
MAX_COMPACTED = 1 << 20


def drop_statements(search: Search) -> None:
    for statement in reversed(search.best):
        if not isinstance(statement.value, Buffer):
            search.offer(tuple(other for other in search.best if other is not statement))


def drop_arguments(search: Search) -> None:
    for place in range(len(search.best)):
        # Dropping an argument may drop its tensor too, which comes earlier.
        place -= len(search.best)
        while -place <= len(search.best) and isinstance(call := search.best[place].value, Call):
            if not any(search.offer_value(len(search.best) + place, fewer) for fewer in _with_fewer_arguments(call)):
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
    for length in {len(a) for a in call.args if type(a) in (list, tuple) and len(a) > 1 and leaves(a, Variable)}:
        for part in (slice(length // 2), slice(length // 2, None)):
            yield replace(
                call, args=tuple(a[part] if type(a) in (list, tuple) and len(a) == length else a for a in call.args)
            )


def simplify_layouts(search: Search) -> None:
    for place, buffer in buffers(search.best):
        simpler = [buffer.compact()] if not buffer.is_plain and math.prod(buffer.sizes) <= MAX_COMPACTED else []
        simpler += [buffer.trimmed(*margins) for margins in ((0, 0), (0, 1), (1, 1), (0, 8), (8, 8), (64, 64))]
        any(search.offer_value(place, candidate) for candidate in simpler)
        if buffer.requires_grad:
            search.offer_value(place, replace(search.best[place].value, requires_grad=False))


def replace_data(search: Search) -> None:
    """By zeros; or by ones, a range or seeded random values, where those cannot be bad indices of their own."""
    for place, buffer in buffers(search.best):
        fills: list[Fill] = [0]
        if search.kind not in ADDRESSING or (buffer.is_float and not buffer.values):
            fills += [1, "range", Random()] if buffer.dtype != "bool" else [1, Random()]
        if not buffer.values:
            is_count = not buffer.is_float and buffer.is_constant  # Such as lengths, which go with a dimension.
            fills = [] if is_count else fills[: fills.index(buffer.fill) if buffer.fill in fills else None]
        any(search.offer_value(place, replace(buffer, fill=fill, values={})) for fill in fills)


def isolate_values(search: Search) -> None:
    """Keeps only the values that matter, such as one bad index among thousands."""
    for place, buffer in buffers(search.best):
        if buffer.values and buffer.fill != 0 and (buffer.is_float or not buffer.is_constant):
            search.offer_value(place, replace(buffer, fill=0))
        _isolate(search, place)
        buffer = search.best[place].value
        if len(buffer.values) <= FEW_VALUES:
            continue
        # Zero will not do for the rest, but something else may.
        everything = list(buffer.values.values())
        fills = [1, Random() if buffer.is_float else Random(min(everything), max(everything))]
        if not any(search.offer_value(place, replace(buffer, fill=fill, values={})) for fill in fills):
            middle = 1 if buffer.is_float else sorted(everything)[len(everything) // 2]
            if buffer.fill == 0 and buffer.numel <= 2 * len(buffer.values):
                spelled = {flat: buffer.values.get(flat, 0) for flat in range(buffer.numel)}
                _isolate(search, place, replace(buffer, fill=middle, values=spelled))


def _isolate(search: Search, place: int, start: Buffer | None = None) -> None:
    buffer: Buffer = start or search.best[place].value

    def works(kept: list[int]) -> bool:
        is_simpler = len(kept) < len(search.best[place].value.values)
        return is_simpler and search.offer_value(place, replace(buffer, values={k: buffer.values[k] for k in kept}))

    # The odd ones out are the likeliest to matter.
    if len(buffer.values) > FEW_VALUES and "complex" not in buffer.dtype:
        odd = [flat for flat, value in buffer.values.items() if not math.isfinite(value)][:1]
        odd += [pick(buffer.values, key=buffer.values.__getitem__) for pick in (max, min)]
        if any(works([flat]) for flat in odd):
            return
    minimize(sorted(buffer.values), works, MAX_OFFERS)


def round_numbers(search: Search) -> None:
    """Replaces numbers, in tensors and among the arguments, by plain ones."""
    sizes = Sizes(search.best)

    def odd_ones(place: int) -> list[Number]:
        found = {(type(n), n): n for n in numbers_in(search.best[place].value) if not sizes.is_plain(n)}
        return list(found.values())

    everywhere = range(len(search.best))
    for place in everywhere:
        if len(odd := odd_ones(place)) > FEW_VALUES:
            offers = [sizes.stand_ins(number) for number in odd]
            choices = ([offer[side] for offer in offers] for side in (0, 1, -2, -1))
            any(_replace(search, [place], zip(odd, choice, strict=True)) for choice in choices)
        for number in odd_ones(place)[:MAX_OFFERS]:
            # An id may have to stay equal to itself in another statement.
            changes = itertools.product(([place], everywhere), sizes.stand_ins(number))
            any(_replace(search, places, [(number, other)]) for places, other in changes)


def blank_strings(search: Search) -> None:
    for place in range(len(search.best)):
        value = search.best[place].value
        for text in dict.fromkeys([*leaves(value, str), *leaves(value, bytes)]):
            blanks: list[Any] = ["", "x", "x" * len(text)] if isinstance(text, str) else [b"", b"x", b"x" * len(text)]
            blanks = blanks[: blanks.index(text)] if text in blanks else blanks
            if not any(_replace(search, [place], [(text, blank)]) for blank in blanks) and isinstance(text, bytes):
                _blank_bytes(search, place, text)
        _rename_keys(search, place)


def _blank_bytes(search: Search, place: int, data: bytes) -> None:
    """A raw buffer may hold one field that matters among many that do not."""
    current = data

    def offer(changed: bytes) -> bool:
        nonlocal current
        if works := _replace(search, [place], [(current, changed)]):
            current = changed
        return works

    def keep_only(kept: list[int]) -> bool:
        places = set(kept)
        return offer(bytes(byte if at in places else 0 for at, byte in enumerate(data)))

    if data.strip(b"x"):
        for at in minimize([at for at, byte in enumerate(data) if byte], keep_only, MAX_OFFERS)[:MAX_OFFERS]:
            power = 1 << current[at].bit_length() - 1
            plainer = [byte for byte in (1, power, min(2 * power, 255)) if power != current[at] != 255]
            any(offer(current[:at] + bytes([byte]) + current[at + 1 :]) for byte in plainer)


def _rename_keys(search: Search, place: int) -> None:
    own = list(dict.fromkeys(keys(search.best[place].value)))
    offers = {key: "x" * (at + 1) if isinstance(key, str) else at for at, key in enumerate(own)}
    changes = {key: offer for key, offer in offers.items() if offer not in offers}
    for chosen in [changes, *({key: changes[key]} for key in list(changes)[:MAX_OFFERS])]:
        search.offer_value(place, with_keys(search.best[place].value, chosen))


def _replace(search: Search, places: Iterable[int], changes: Iterable[tuple[Any, Any]]) -> bool:
    table = {(type(old), old): new for old, new in changes}

    def change(leaf: Any) -> Any:
        return table.get((type(leaf), leaf), leaf) if type(leaf) in (int, float, complex, str, bytes) else leaf

    def in_arguments(leaf: Any) -> Any:
        if is_series(leaf):
            return type(leaf)(map(change, leaf))
        if isinstance(leaf, Source):
            return leaf.with_integers(lambda number: change(number) if number > LARGEST_CONSTANT else number)
        return leaf if type(leaf) is int and abs(leaf) <= LARGEST_OPTION else change(leaf)

    program: Program = search.best
    for place in places:
        value = program[place].value
        if isinstance(value, Buffer):
            fill = value.fill
            if isinstance(fill, Random):
                low, high = sorted([change(fill.low), change(fill.high)])
                fill = Random(low, high) if low < high else low
            elif value.is_constant:
                fill = change(fill)
            program = with_value(program, place, value.mapped(change, fill))
        else:
            program = with_value(program, place, transform(value, in_arguments, is_series))
    return search.offer(program)


# Values go before dimensions: a cut could turn a good index into a bad one.
PASSES: dict[str, Callable[[Search], None]] = {
    "dropping steps": drop_statements,
    "dropping arguments": drop_arguments,
    "replacing data": replace_data,
    "isolating values": isolate_values,
    "simplifying layouts": simplify_layouts,
    "rounding numbers": round_numbers,
    "blanking strings": blank_strings,
    "cutting dimensions": cut_dimensions,
}
