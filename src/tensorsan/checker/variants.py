"""The sample in other sizes and dtypes. Each tensor is made by the very code that a finding gives to paste."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from tensorsan.checker.sample import HUGE, ORDINARY_FLOATS, Sample

BLANK = -12345  # What an output holds before the call.
MOST_NAMED = 4


class Slot(NamedTuple):
    """A dimension of a tensor. Without a tensor, the place of an integer among the arguments' integers."""

    tensor: int | None
    place: int

    def name(self, sample: Sample) -> str:
        if self.tensor is None:
            return sample.integer_names[self.place]
        return f"{sample.names[self.tensor]}.shape[{self.place}]"


class Disguise(enum.Enum):
    """For a control: the converted tensors go back to the sample's dtype."""

    VALUES = enum.auto()
    BYTES = enum.auto()


@dataclasses.dataclass(frozen=True)
class Variant:
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]
    integers: tuple[int, ...]
    seed: int | None = None  # For new values in the range of the sample's. Without one, the sample's are repeated.
    blank: tuple[int, ...] = ()  # The tensors that are filled with BLANK.
    ramped: tuple[int, ...] = ()  # The constants that run from half their value up to it.
    disguise: Disguise | None = None

    @classmethod
    def of(cls, sample: Sample) -> Variant:
        return cls(
            tuple(tuple(t.shape) for t in sample.tensors), tuple(t.dtype for t in sample.tensors), sample.integers
        )

    def __getitem__(self, slot: Slot) -> int:
        return self.integers[slot.place] if slot.tensor is None else self.shapes[slot.tensor][slot.place]

    @property
    def slots(self) -> list[Slot]:
        dimensions = [Slot(i, place) for i, shape in enumerate(self.shapes) for place in range(len(shape))]
        return dimensions + [Slot(None, place) for place in range(len(self.integers))]

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def largest_bytes(self) -> int:
        return max(
            int(math.prod(shape) * dtype.itemsize) for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        )

    def resized(self, sizes: dict[Slot, int]) -> Variant:
        def row(owner: int | None, old: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sizes.get(Slot(owner, place), size) for place, size in enumerate(old))

        shapes = tuple(row(index, shape) for index, shape in enumerate(self.shapes))
        return dataclasses.replace(self, shapes=shapes, integers=row(None, self.integers))

    def converted(self, chosen: Iterable[int], dtype: Any) -> Variant:
        chosen = set(chosen)
        return dataclasses.replace(self, dtypes=tuple(dtype if i in chosen else d for i, d in enumerate(self.dtypes)))


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def in_words(sample: Sample, variant: Variant) -> str:
    """Such as "x is float16[5, 3] and n is 15"."""
    tensors = zip(sample.names, sample.tensors, variant.shapes, variant.dtypes, strict=True)
    parts = {
        f"{name} is {dtype_name(dtype)}{list(shape)}": (shape, dtype) != (tensor.shape, tensor.dtype)
        for name, tensor, shape, dtype in tensors
    }
    integers = zip(sample.integer_names, sample.integers, variant.integers, strict=True)
    parts |= {f"{name} is {new}": new != old for name, old, new in integers}
    named = [part for part, has_changed in parts.items() if has_changed] or list(parts)
    if len(named) > MOST_NAMED + 1:
        named[MOST_NAMED:] = [f"{len(named) - MOST_NAMED} more follow"]
    return " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))


def code(sample: Sample, variant: Variant) -> list[str]:
    """The statements that turn the sample's arguments into the variant's."""
    made = {name: _expression(sample, variant, index, name) for index, name in enumerate(sample.names)}
    lines = [f"{name} = {expression}" for name, expression in made.items() if expression != name]
    if any(".uniform_(" in line or "randperm(" in line for line in lines):
        lines.insert(0, f"torch.manual_seed({variant.seed or 0})")
    integers = zip(sample.integer_names, sample.integers, variant.integers, strict=True)
    return lines + [f"{name} = {new}" for name, old, new in integers if new != old]


def build(sample: Sample, variant: Variant) -> list[Any]:
    """The tensors that `code` makes. Some may still be on the CPU."""
    tensors = []
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(variant.seed or 0)
        for index, original in enumerate(sample.values):
            expression = compile(_expression(sample, variant, index, "x"), "<variant>", "eval")
            tensor = eval(expression, {"torch": torch, "x": original})
            if variant.disguise is Disguise.BYTES and tensor.dtype != original.dtype:
                tensor = tensor.contiguous().view(-1).view(original.dtype)[: tensor.numel()].view(tensor.shape)
            tensors.append(tensor.to(original.dtype) if variant.disguise else tensor)
    return tensors


def _expression(sample: Sample, variant: Variant, index: int, name: str) -> str:
    tensor, device = sample.values[index], sample.tensors[index].device
    shape, dtype = variant.shapes[index], variant.dtypes[index]
    to = f".to({dtype})" if device.type == "cpu" else f".to({str(device)!r}, {dtype})"
    if index in variant.blank:
        return f"torch.full({shape}, {BLANK}){to}"
    if shape != tensor.shape and tensor.dtype in ORDINARY_FLOATS and not tensor.any():
        return f"torch.zeros({shape}){to}"
    if index in variant.ramped:
        value = tensor.max().item()
        if variant.seed is None:
            return f"torch.linspace({value / 2:.6g}, {value:.6g}, {math.prod(shape)}).view({shape}){to}"
        tensor = torch.tensor([value / 2, value], dtype=torch.float64, device="cpu")
    if variant.seed is not None and (index in variant.ramped or _is_continuous(tensor)):
        low, high = (f"{bound.item():.6g}" for bound in tensor.aminmax())
        text = f"torch.empty({shape}, dtype=torch.float32).uniform_({low}, {high})"
        text += ".sort().values" * (len(tensor) > 3 and _is_sorted(tensor))
        return text + to if device.type != "cpu" or dtype != torch.float32 else text
    if shape != tensor.shape and index in sample.indices and is_permutation(tensor):
        return f"torch.{'arange' if _is_sorted(tensor) else 'randperm'}({shape[0]}){to}"
    # Repeating each slice in place keeps an order, the first and last values, and each record.
    text = name
    for place, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if old != new:
            picked = ":1" if new == 1 else f"torch.linspace(0, {old - 1}, {new}).round().long()"
            text += f"[{':, ' * place}{picked}]"
    if index in sample.indices and tensor.numel():
        text = _in_range(text, tensor, Variant.of(sample), variant)
    return text if dtype == tensor.dtype else f"{text}.to({dtype})"


def _is_continuous(tensor: Any) -> bool:
    """Whole numbers may be labels or indices, and an infinity may be a mask."""
    if tensor.dtype not in ORDINARY_FLOATS or tensor.numel() < 2:
        return False
    return bool((tensor.double().abs() < HUGE).all() and (tensor != tensor.round()).any())


def _is_sorted(tensor: Any) -> bool:
    return tensor.dim() == 1 and bool((tensor[1:] >= tensor[:-1]).all())


def is_permutation(tensor: Any) -> bool:
    return bool(tensor.dim() == 1 and tensor.sort().values.tolist() == list(range(len(tensor))))


def _in_range(text: str, tensor: Any, original: Variant, variant: Variant) -> str:
    """What an index points into is not known. So it shrinks with every size that does, and never grows."""
    low, high = (int(bound) for bound in tensor.aminmax())
    changes = dict.fromkeys(
        (original[slot], variant[slot]) for slot in original.slots if original[slot] != variant[slot]
    )
    if low == 0 and _is_sorted(tensor) and (ends := [new for old, new in changes if old == high]):
        return f"({text} * {min(ends)} // {high})"  # Offsets, whose last is the length of what they divide up.
    if high > max(original.elements, *original.integers, 0):  # It is data, or points into something else.
        return text
    smaller = [(old, new) for old, new in changes if new < old]
    if not smaller:
        return text
    olds, news = zip(*smaller, strict=True)
    if low >= 0:
        return f"({text}.long() * {math.prod(news)} // {math.prod(olds)}).to({tensor.dtype})"
    text += f".clamp(max={max(high, 0) * math.prod(news) // math.prod(olds)})"
    # -1 and -100 mean "none". Other negative indices count from the end.
    return text if low in (-1, -100) else f"{text}.clamp(min={-min(news)})"
