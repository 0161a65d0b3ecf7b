"""Reads the element types that ctypes, cffi and onnxruntime declare for a call's pointers."""

from __future__ import annotations

import contextlib
import gc
import re
import sys
from collections.abc import Iterator
from typing import Any

from tensorsan.events import ElementType, Family, Form, Route
from tensorsan.geometry import View
from tensorsan.watch.foreign_call import ForeignCall, LiveOperand, operands_in

CTYPES_FAMILIES = {**dict.fromkeys("hHiIlLqQ", Family.INT), **dict.fromkeys("fdg", Family.FLOAT)}
NUMPY_F_CONTIGUOUS = 2


def declared_type(call: ForeignCall, operand: LiveOperand) -> ElementType | None:
    """None for `void *`, `char *`, structs, and whatever else says nothing about the elements."""
    if call.route is Route.CTYPES:
        return next(_ctypes_types(call, operand), None)
    if call.route is Route.CFFI:
        return next(_cffi_types(call, operand), None)
    return _onnxruntime_type(call) if operand.form is Form.ADDRESS else None


def asks_for_fortran_order(call: ForeignCall, operand: LiveOperand) -> bool:
    """As `numpy.ctypeslib.ndpointer(flags="F")` does."""
    declared = _ctypes_argtype(call, operand) if call.route is Route.CTYPES else ()
    return any((getattr(kind, "_flags_", None) or 0) & NUMPY_F_CONTIGUOUS for kind in declared)


def buffer_view(operand: LiveOperand) -> View | None:
    """The array behind the result of cffi's `from_buffer`, which has no public way to ask for it."""
    referents = gc.get_referents(operand.object) if "FromBuf" in type(operand.object).__name__ else []
    return next((found.view for found in operands_in(referents) if found.form is Form.ARRAY), None)


def _onnxruntime_type(call: ForeignCall) -> ElementType | None:
    """Its IO binding takes an address together with a NumPy type."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not call.args or not type(call.args[0]).__module__.startswith("onnxruntime"):
        return None
    for value in call.args:
        if isinstance(value, numpy.dtype) or (isinstance(value, type) and issubclass(value, numpy.generic)):
            dtype = numpy.dtype(value)
            if dtype.kind in "iuf" and dtype.itemsize > 1:
                return ElementType(dtype.name, Family.FLOAT if dtype.kind == "f" else Family.INT, dtype.itemsize)
    return None


def _is_whole_argument(call: ForeignCall, operand: LiveOperand) -> bool:
    return 0 <= operand.position < len(call.args) and call.args[operand.position] is operand.object


def _ctypes_argtype(call: ForeignCall, operand: LiveOperand) -> tuple[Any, ...]:
    """The argument's entry in `argtypes`, if it has one."""
    if not _is_whole_argument(call, operand):
        return ()
    return tuple((call.function.argtypes or ())[operand.position : operand.position + 1])


def _ctypes_types(call: ForeignCall, operand: LiveOperand) -> Iterator[ElementType]:
    ctypes = sys.modules["_ctypes"]
    container = operand.object
    candidates = [_ctypes_field(ctypes, container, operand.word) if operand.word else type(container)]
    for candidate in [*candidates, *_ctypes_argtype(call, operand)]:
        if isinstance(candidate, type) and issubclass(candidate, (ctypes._Pointer, ctypes.Array)):
            element = candidate._type_  # type: ignore[attr-defined]
            while issubclass(element, ctypes.Array):
                element = element._type_
            if family := CTYPES_FAMILIES.get(getattr(element, "_type_", "")):
                yield ElementType(element.__name__, family, ctypes.sizeof(element))


def _ctypes_field(ctypes: Any, container: Any, word: int) -> type | None:
    """The type of the pointer at `word`, which is inside `container`."""
    if not isinstance(container, ctypes.Structure.__base__):
        return None
    kind, offset = type(container), word - ctypes.addressof(container)
    while issubclass(kind, (ctypes.Array, ctypes.Structure)):
        if issubclass(kind, ctypes.Array):
            kind = kind._type_
            offset %= ctypes.sizeof(kind)
            continue
        fields = [(getattr(kind, name).offset, field) for name, field, *_ in kind._fields_]
        start, kind = max((pair for pair in fields if pair[0] <= offset), key=lambda pair: pair[0], default=(0, int))
        offset -= start
    return kind


def _cffi_types(call: ForeignCall, operand: LiveOperand) -> Iterator[ElementType]:
    cffi = sys.modules["_cffi_backend"]
    if not isinstance(operand.object, cffi._CDataBase):
        return
    kind = cffi.typeof(operand.object)
    candidates = [kind]
    if "Own" in type(operand.object).__name__ and operand.word:  # The pointer is inside it.
        inner = kind.item if kind.kind in ("pointer", "array") else kind
        start = int(cffi.cast(cffi.new_primitive_type("uintptr_t"), operand.object)) if inner is not kind else 0
        offset = (operand.word - start) % max(cffi.sizeof(inner), 1)
        candidates = (
            [f.type for _, f in inner.fields or [] if f.offset == offset] if inner.kind == "struct" else [inner]
        )
    elif _is_whole_argument(call, operand):
        with contextlib.suppress(TypeError):  # Not every function of a compiled module has a declaration.
            candidates += cffi.FFI().typeof(call.function).args[operand.position : operand.position + 1]
    for candidate in candidates:
        element = candidate.item if candidate.kind in ("pointer", "array") else None
        if element is not None and element.kind == "primitive" and cffi.sizeof(element) > 1:
            if "omplex" in element.cname or "char" in element.cname:
                continue
            family = Family.FLOAT if re.search("float|double", element.cname) else Family.INT
            yield ElementType(element.cname, family, cffi.sizeof(element))
