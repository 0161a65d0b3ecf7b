"""One call into foreign code, as the core describes it to Python before it runs."""

from __future__ import annotations

import builtins
import gc
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tensorsan.events import Form, Operand, Route, Use
from tensorsan.geometry import View
from tensorsan.watch import _core, nested
from tensorsan.watch.torch import schemas

SHAPE_VECTOR = 16
MAX_DEPTH = 4  # C structures may point at one another, so their walk ends earlier than that of plain containers.
MAX_ITEMS = 256


class LiveOperand(Operand):
    """An operand of a call that is about to run, with what a replay needs to reach it. See native/call/operand.h."""

    is_broken: bool
    address: int
    word: int
    object: Any
    id: int  # Its allocation's, or 0 outside the arena.
    from_torch: bool
    was_given_earlier: bool
    bound_with: list[int] | None = None  # If it is bound: the integers that came with it.

    # Two operands of one call may be alike in every field.
    __eq__ = builtins.object.__eq__
    __hash__ = builtins.object.__hash__

    @classmethod
    def of(cls, fields: dict[str, Any]) -> LiveOperand:
        fields.update(view=View(**fields["view"]), form=Form(fields["form"]), use=Use(fields["use"]))
        return cls(**fields)

    @property
    def is_in_object(self) -> bool:
        """Whether it is an address that was found in an attribute or a field of `object`."""
        if self.form is not Form.ADDRESS or self.word or self.object is None:
            return False
        return not issubclass(type(self.object), (int, memoryview)) and _c_parts(self.object) is None

    @property
    def record(self) -> Operand:
        """The part that evidence shows."""
        return Operand(**{name: getattr(self, name) for name in Operand.__annotations__})


def operands_in(value: object) -> list[LiveOperand]:
    """The tensors, arrays and addresses that a foreign call would be seen to get in `value`."""
    return [LiveOperand.of(fields) for fields in _core.operands_in(value)]


@dataclass
class ForeignCall:
    route: Route
    operands: list[LiveOperand]
    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # For an operator, whose arguments become Python objects only in the sandbox: its name, overload, and their address.
    operator: tuple[str, str, int] | None = None
    # The name of a call that the core does not see running.
    title: str | None = None
    # Whether it has a workspace or a halo around its operands. None until the experiment on strides has shown that.
    has_workspace: bool | None = None

    @classmethod
    def of(cls, route: Route, origin: tuple[Any, ...], operands: list[dict[str, Any]]) -> ForeignCall:
        parsed = [LiveOperand.of(fields) for fields in operands]
        if route is Route.OPERATOR:
            name, overload, values, address = origin
            return cls(route, parsed, args=tuple(schemas.with_views(values)), operator=(name, overload, address))
        return cls(route, parsed, *origin)

    @property
    def name(self) -> str:
        if self.title:
            return self.title
        if self.operator:
            return self.operator[0]
        return str(getattr(getattr(self.function, "fn", self.function), "__name__", f"a {self.route.value} function"))

    @property
    def may_allocate(self) -> bool:
        """Whether it is likely to make tensors of its own."""
        gets_tensors = any(operand.form is Form.TENSOR for operand in self.operands)
        return gets_tensors and self.route.can_make_tensors

    @property
    def storages(self) -> list[range]:
        return [operand.view.storage for operand in self.operands]

    def is_bare(self, operand: LiveOperand) -> bool:
        """Whether the callee works on its address alone, even if Python has passed a tensor or an array."""
        return not self.gets_layout(operand) or self.route.runs_python

    def gets_layout(self, operand: LiveOperand) -> bool:
        """Whether this very call is given the tensor or array, with its sizes and strides."""
        return operand.form is not Form.ADDRESS and not self.route.passes_only_addresses

    def has_options(self) -> bool:
        """Whether it is given anything besides memory and floats, such as a flag or an object with settings."""
        memory = {id(operand.object) for operand in self.operands}
        values = [*self.args, *self.kwargs.values()]
        return any(not (value is None or isinstance(value, float) or id(value) in memory) for value in values)

    def integers(self) -> list[int]:
        """The whole numbers, flags and letters that the callee is given, in order, wherever they are."""
        addresses = {operand.address for operand in self.operands}
        holders = {id(operand.object): operand.object for operand in self.operands if operand.is_in_object}
        given = (self.args, self.kwargs, *map(_fields, holders.values()))
        found = [number for number in _integers(given) if number not in addresses]
        for operand in self.operands:
            view = operand.view
            if view.dtype in ("int32", "int64") and len(view.sizes) == 1 and view.numel <= SHAPE_VECTOR:
                elements = (_core.memory(view.data + i * view.strides[0], view.itemsize) for i in range(view.numel))
                found += [int.from_bytes(element, "little", signed=True) for element in elements]
        return found

    def unbox(self) -> None:
        """Makes an operator's call one that Python can replay. Only in the sandbox."""
        if not self.operator:
            return
        name, overload, address = self.operator
        parameters = schemas.find_schema(name, overload).arguments
        values = [_core.sandbox_unbox(address, index) for index in range(len(parameters))]
        self.function = schemas.find_operator(name, overload)
        self.args, self.kwargs = schemas.split_arguments(name, overload, values)
        objects = {found.view: found.object for found in operands_in(values)}
        for operand in self.operands:
            operand.object = objects.get(operand.view)


def _fields(holder: object) -> list[Any]:
    """Its attributes and the words of its C struct, which may tell the layout. None of its own code runs."""
    struct = _core.memory(id(holder), min(type(holder).__basicsize__, MAX_ITEMS) // 8 * 8)[object.__basicsize__ :]
    words, halves = struct.cast("q").tolist(), struct.cast("i").tolist()
    return [*gc.get_referents(holder), words, halves]


def _integers(value: Any) -> Iterator[int]:
    for _, leaf in nested.leaves(value, _items, MAX_DEPTH):
        is_numpy_integer = type(leaf).__module__ == "numpy" and hasattr(type(leaf), "bit_count")
        if isinstance(leaf, (bytes, str)) and len(leaf) == 1:
            yield ord(leaf)
        elif (isinstance(leaf, int) and leaf is not False) or is_numpy_integer:
            yield int(leaf)


def _items(value: Any) -> nested.Items | None:
    items = nested.items(value) or nested.items(_c_parts(value))
    return items and itertools.islice(items, MAX_ITEMS)


def _c_parts(value: Any) -> list[Any] | None:
    """What an object of ctypes or cffi holds."""
    if ctypes := sys.modules.get("_ctypes"):
        if isinstance(value, ctypes._SimpleCData):
            return [value.value] if getattr(value, "_type_", "") in "?cbBhHiIlLqQ" else []
        if isinstance(value, ctypes.Array):
            return list(value[:]) if len(value) <= SHAPE_VECTOR else []
        if isinstance(value, ctypes.Structure):
            return [getattr(value, name) for name, kind, *_ in value._fields_ if getattr(kind, "_type_", "") != "z"]
        if isinstance(value, ctypes._Pointer):
            return list((value._objects or {}).values())
        if type(value).__name__ == "CArgObject":
            return [value._obj]
    if (cffi := sys.modules.get("_cffi_backend")) and isinstance(value, cffi._CDataBase):
        return _cffi_parts(cffi, value)
    return None


def _cffi_parts(cffi: Any, value: Any) -> list[Any]:
    kind = cffi.typeof(value)
    if kind.kind == "primitive":
        return [] if "float" in kind.cname or "double" in kind.cname else [int(value)]
    if kind.kind == "array":
        return list(value) if len(value) <= SHAPE_VECTOR else []
    if kind.kind == "struct":
        return [getattr(value, name) for name, _ in kind.fields or []]
    return [value[0]] if kind.kind == "pointer" and "Own" in type(value).__name__ else []
