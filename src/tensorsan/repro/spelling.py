"""Spells numbers and input tensors as a person would."""

from __future__ import annotations

import math

from tensorsan.repro.buffers import Buffer, Number, Random
from tensorsan.repro.contents import shortest

LITERAL_ELEMENTS = 32
MAX_ASSIGNMENTS = 3


def number(value: Number) -> str:
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def text(value: str | bytes) -> str:
    spelled = ascii(value)
    head, body = spelled.split(spelled[-1], 1)
    return f'{head}"{body[:-1]}"' if '"' not in body[:-1] else spelled


def _element(buffer: Buffer, value: Number) -> str:
    if "complex" in buffer.dtype:
        return number(complex(shortest(value.real, buffer.dtype), shortest(value.imag, buffer.dtype)))
    if buffer.is_float:
        return number(shortest(float(value), buffer.dtype))
    return number(bool(value) if buffer.dtype == "bool" else int(value))


def _nested(items: list[str], shape: tuple[int, ...]) -> str:
    for size in reversed(shape):
        items = [f"[{', '.join(items[start : start + size])}]" for start in range(0, len(items), size)]
    return items[0]


def _options(buffer: Buffer, *implied: str) -> str:
    dtype = "" if buffer.dtype in implied else f", dtype=torch.{buffer.dtype}"
    return dtype + ("" if buffer.device == "cpu" else f", device={text(buffer.device)}")


def _filled(buffer: Buffer) -> str:
    fill, shape = buffer.fill, buffer.shape
    sizes = ", ".join(map(str, shape)) or "()"
    if isinstance(fill, Random) and not buffer.is_float:
        return f"torch.randint({fill.low}, {fill.high + 1}, {shape}{_options(buffer, 'int64')})"
    if fill == "range":
        whole = f"torch.arange({buffer.numel}{'.0' * buffer.is_float}{_options(buffer, 'float32', 'int64')})"
        return whole if len(shape) == 1 else f"{whole}.reshape({sizes})"
    if name := "randn" if isinstance(fill, Random) else {"empty": "empty", 0: "zeros", 1: "ones"}.get(fill):
        return f"torch.{name}({sizes}{_options(buffer, 'float32')})"
    return f"torch.full({shape}, {_element(buffer, fill)}{_options(buffer, 'float32', 'int64')})"


def _view(buffer: Buffer) -> str:
    picks = []
    for pick, size in zip(buffer.window, buffer.shape, strict=True):
        picks.append(str(pick) if isinstance(pick, int) else f"{pick[0] or ''}:{sum(pick) if sum(pick) < size else ''}")
    while picks and picks[-1] == ":":
        picks.pop()
    view = f"[{', '.join(picks)}]" if picks else ""
    moved = [dim for place, dim in enumerate(buffer.order) if place != dim]
    if len(moved) == 2:
        view += ".t()" if len(buffer.order) == 2 else f".transpose({moved[1]}, {moved[0]})"
    elif moved:
        view += f".permute({', '.join(map(str, buffer.order))})"
    if buffer.sizes != buffer.lengths:
        view += f".expand({', '.join(map(str, buffer.sizes))})"
    return view + (".requires_grad_()" if buffer.requires_grad else "")


def tensor(name: str, buffer: Buffer) -> list[str]:
    """The lines that give `name` its tensor."""
    values, view = buffer.values, _view(buffer)
    if not values:
        return [f"{name} = {_filled(buffer)}{view}"]
    if buffer.is_constant and (buffer.numel <= LITERAL_ELEMENTS or 3 * len(values) > buffer.numel):
        items = [_element(buffer, values.get(flat, buffer.fill)) for flat in range(buffer.numel)]
        options = _options(buffer, "float32", "int64", "bool")
        return [f"{name} = torch.tensor({_nested(items, buffer.shape)}{options}){view}"]
    lines, places = [f"{name} = {_filled(buffer)}"], sorted(values)
    if len(values) <= MAX_ASSIGNMENTS:
        for flat in places:
            index = ", ".join(map(str, buffer.index_of(flat))) or "()"
            lines.append(f"{name}[{index}] = {_element(buffer, values[flat])}")
    else:
        is_run = places[-1] - places[0] + 1 == len(places)
        where = f"{places[0]}:{places[-1] + 1}" if is_run else str(places)
        literal = ", ".join(_element(buffer, values[flat]) for flat in places)
        lines.append(f"{name}.view(-1)[{where}] = torch.tensor([{literal}]{_options(buffer, 'float32', 'int64')})")
    return lines + ([f"{name} = {name}{view}"] if view else [])
