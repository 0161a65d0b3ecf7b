"""The reasons that events give only as the name of a call or a type. Nothing else looks inside such a name."""

from __future__ import annotations

from enum import Enum, auto

from tensorsan.events import Allocation


class Escape(Enum):
    """How a block's address got out."""

    NUMPY = auto()
    DLPACK = auto()
    DATA_PTR = auto()  # A method or an attribute gave it as a plain integer.
    METHOD = auto()  # Another method gave it, inside an object.
    CALL = auto()  # A foreign call was given the tensor.


class Release(Enum):
    """Why a block was freed."""

    DROPPED = auto()
    MOVED = auto()  # Its storage lives on, in other memory.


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


def escape_of(block: Allocation) -> Escape:
    name = block.exposed_by
    if name == "numpy()":
        return Escape.NUMPY
    if "dlpack" in name:
        return Escape.DLPACK
    if name.endswith("data_ptr()") or name.startswith("."):
        return Escape.DATA_PTR
    return Escape.METHOD if name.endswith("()") else Escape.CALL


def release_of(block: Allocation) -> Release:
    moves = any(part in block.freed_by for part in ("resize_", "share_memory", "::set_"))
    return Release.MOVED if moves else Release.DROPPED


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
