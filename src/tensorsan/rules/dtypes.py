"""Whether the element type that native code is declared for fits the tensor that it is given."""

from __future__ import annotations

from tensorsan.events import DtypeMismatch, ElementType, Family, Operand


def is_compatible(dtype: str, itemsize: int, declared: ElementType) -> bool:
    if dtype in ("uint8", "int8") or dtype.startswith("float8"):
        return dtype != "int8" or declared.size == 1  # Unsigned bytes are how raw workspace is allocated.
    if dtype.startswith("complex"):
        return declared.family is Family.FLOAT and declared.size == itemsize // 2
    if "float" in dtype:  # C has no half-precision type, so these travel as 16-bit integers.
        return declared.size == itemsize and (declared.family is Family.FLOAT or itemsize == 2)
    return declared.family is Family.INT and declared.size == itemsize


def check(operand: Operand, declared: ElementType) -> DtypeMismatch | None:
    view = operand.view
    if not view.numel or is_compatible(view.dtype, view.itemsize, declared):
        return None
    # Checksums, radix sorts and rounding routines take floats as unsigned words, and mean to.
    may_want_bits = "float" in view.dtype and declared.size == view.itemsize and declared.name.startswith(("c_u", "u"))
    return DtypeMismatch(operand=operand, declared=declared, note=may_want_bits)
