"""dtype-mismatch: native code is declared for another element type than the tensor has."""

from __future__ import annotations

from typing import NamedTuple

from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.geometry import View
from tensorsan.grammar import article


class Declared(NamedTuple):
    name: str
    family: str  # "int" or "float"
    size: int


def is_compatible(dtype: str, itemsize: int, declared: Declared) -> bool:
    if dtype in ("uint8", "int8") or dtype.startswith("float8"):
        return dtype != "int8" or declared.size == 1  # Unsigned bytes are how raw workspace is allocated.
    if dtype.startswith("complex"):
        return declared.family == "float" and declared.size == itemsize // 2
    if "float" in dtype:  # C has no half-precision type, so these travel as 16-bit integers.
        return declared.size == itemsize and (declared.family == "float" or itemsize == 2)
    return declared.family == "int" and declared.size == itemsize


def check(view: View, name: str, declared: Declared) -> Claim | None:
    if not view.numel or is_compatible(view.dtype, view.itemsize, declared):
        return None
    advice = f"convert it first with `x = x.to(torch.{declared.family}{8 * declared.size})`, or correct the declaration"
    # Checksums, radix sorts and rounding routines take floats as unsigned words, and mean to.
    may_want_bits = "float" in view.dtype and declared.size == view.itemsize and declared.name.startswith(("c_u", "u"))
    if may_want_bits:
        advice = f"if it works on the bits, pass `x.view(torch.int{8 * declared.size})`; if not, {advice}"
    return Claim(
        "dtype-mismatch",
        f"{CALL} takes {name} as `{declared.name} *`, but is given {article(view)} tensor",
        "in this call",
        advice,
        view,
        is_note=may_want_bits,
    )
