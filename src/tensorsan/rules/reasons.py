"""The reasons that events give only as the name of a call or a type. Nothing else looks inside such a name."""

from __future__ import annotations

from enum import Enum, auto

from tensorsan.events import Allocation


class Copying(Enum):
    """Why a result that looks like a view is a copy."""

    SUBSCRIPT = auto()  # Indexing with a tensor, a list or a mask.
    SELECTION = auto()  # Another operator that picks elements.
    CONVERSION = auto()  # No view has the layout, dtype or device that was asked for.


class Writer(Enum):
    """What sort of call has made an earlier write."""

    ATEN = auto()
    OPERATOR = auto()  # One from another namespace.
    NUMPY = auto()
    POINTER = auto()  # A function pointer, which is recorded under the name of its route.
    FUNCTION = auto()


def copying_of(block: Allocation) -> Copying:
    if block.made_by == "aten::index":
        return Copying.SUBSCRIPT
    selects = block.made_by in ("aten::index_select", "aten::masked_select", "aten::gather", "aten::take")
    return Copying.SELECTION if selects else Copying.CONVERSION


def writer_of(name: str) -> Writer:
    if "::" in name:
        return Writer.ATEN if name.startswith("aten::") else Writer.OPERATOR
    if "NumPy" in name:
        return Writer.NUMPY
    return Writer.POINTER if name in ("ctypes", "cffi") else Writer.FUNCTION
