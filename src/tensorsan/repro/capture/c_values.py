"""Spells out ctypes' and cffi's types and values. Structures and their fields get neutral names."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tensorsan.repro.code import CTYPES, Call, Code, Module, Shared, Unknown, dotted, shared

FFI = shared("ffi", Call(dotted(Module("cffi"), "FFI")))
MAX_ITEMS = 1 << 16
Describe = Callable[[Any], Any]

_structures: dict[object, str] = {}


def ctypes_type(kind: Any, inside: tuple[type, ...] = ()) -> Any:
    ctypes = sys.modules["ctypes"]
    if kind is None:
        return None
    if not hasattr(kind, "__mro__") or hasattr(kind, "_dtype_"):  # Such as NumPy's ndpointer, which takes arrays.
        is_array = hasattr(kind, "_dtype_")
        return Code("{}.ndpointer()", (Module("numpy.ctypeslib"),)) if is_array else Unknown("a converter of its own")
    if issubclass(kind, ctypes.Array):
        return Code(f"({{}} * {kind._length_})", (ctypes_type(kind._type_, inside),))
    if issubclass(kind, ctypes._Pointer):
        if kind._type_ in inside or not ctypes.sizeof(kind._type_):
            return dotted(CTYPES, "c_void_p")
        return Code("{}.POINTER({})", (CTYPES, ctypes_type(kind._type_, inside)))
    if issubclass(kind, (ctypes.Structure, ctypes.Union)):
        fields = [
            (f"f{index}", ctypes_type(field, (*inside, kind)), *bits)
            for index, (_, field, *bits) in enumerate(_fields(kind))
        ]
        pack = f"    _pack_ = {kind._pack_}\n" if getattr(kind, "_pack_", 0) else ""
        base = "Union" if issubclass(kind, ctypes.Union) else "Structure"
        template = f"class {{}}({{}}.{base}):\n{pack}    _fields_ = [{', '.join(['{}'] * len(fields))}]"
        return Shared("Params", Code(template, (CTYPES, *fields)))
    if issubclass(kind, ctypes._CFuncPtr):
        return dotted(CTYPES, "c_void_p")
    simple = next((base for base in kind.__mro__ if getattr(ctypes, base.__name__, None) is base), None)
    return dotted(CTYPES, simple.__name__) if simple else Unknown(f"the type {kind.__name__}")


def _fields(kind: Any) -> list[Any]:
    return [field for base in reversed(kind.__mro__) for field in vars(base).get("_fields_", ())]


def ctypes_value(value: Any, describe: Describe) -> Any:
    ctypes, kind = sys.modules.get("ctypes"), type(value)
    if ctypes is None:
        return None
    if kind.__name__ == "CArgObject":
        return Call(dotted(CTYPES, "byref"), (describe(value._obj),), fixed=True)
    if isinstance(value, ctypes._SimpleCData):
        is_text = kind._type_ in "zZ"  # Its address may be a tensor's, with no text there.
        escaped = describe(ctypes.c_void_p.from_buffer(value).value) if is_text else None
        content = describe(value.value) if escaped is None or type(escaped) is int else escaped
        return Call(ctypes_type(kind), (content,), fixed=True)
    if isinstance(value, ctypes._CFuncPtr):
        return Unknown("a callback") if value else None
    if isinstance(value, ctypes._Pointer):
        address = ctypes.c_void_p.from_buffer(value).value
        target = describe(address)
        if type(target) is int:  # It points at another ctypes object, which it keeps.
            kept = value._objects.values() if isinstance(value._objects, dict) else ()
            owners = (item for item in kept if isinstance(item, ctypes.Structure.__base__))
            owner = next((item for item in owners if ctypes.addressof(item) == address), None)
            if owner is not None:
                target = Code("{}.pointer({})", (CTYPES, describe(owner)))
        return Code("{}.cast({}, {})", (CTYPES, target, ctypes_type(kind)))
    if isinstance(value, (ctypes.Array, ctypes.Structure)) and not value._b_needsfree_:
        escaped = describe(ctypes.addressof(value))
        if type(escaped) is not int:
            return Code("{}.from_address({})", (ctypes_type(kind), escaped))
    if isinstance(value, ctypes.Array) and len(value) <= MAX_ITEMS:
        if kind._type_ is ctypes.c_char:
            return Code(f"{{}}.create_string_buffer({{}}, {len(value)})", (CTYPES, value.raw.rstrip(b"\0")))
        items = list(value) if any(bytes(value)) else []
        return Call(ctypes_type(kind), tuple(map(describe, items)), fixed=True)
    if isinstance(value, ctypes.Structure):
        return Call(ctypes_type(kind), tuple(describe(getattr(value, f[0])) for f in _fields(kind)), fixed=True)
    if hasattr(value, "_as_parameter_"):
        return describe(value._as_parameter_)
    return None


def cffi_type(kind: Any, declarations: dict[str, Code | None], name: str = "") -> str:
    """The C declaration of `name`. Adds those of the structures that it needs."""
    if kind.kind == "pointer":
        return cffi_type(kind.item, declarations, f"(*{name})" if kind.item.kind == "array" else f"*{name}")
    if kind.kind == "array":
        return cffi_type(kind.item, declarations, f"{name}[{kind.length or ''}]")
    base = {"enum": "int", "function": "void *"}.get(kind.kind, kind.cname)
    if kind.kind in ("struct", "union"):
        base = f"{kind.kind} {_structures.setdefault(kind, f'params{len(_structures) or str()}')}"
        if base not in declarations:
            declarations[base] = None
            fields = "".join(
                cffi_type(field.type, declarations, f"f{index}")
                + (f":{field.bitsize}; " if field.bitsize > 0 else "; ")
                for index, (_, field) in enumerate(kind.fields or [])
            )
            del declarations[base]  # It goes after those that it contains.
            declarations[base] = cdef(f"{base} {{{{ {fields}}}}};" if fields else f"{base};")
    return f"{base} {name}".strip().replace(" [", "[")


def cdef(declaration: str) -> Code:
    return Code(f'{{}}.cdef("{declaration}")', (FFI,))


def cffi_value(value: Any, describe: Describe) -> Any:
    cffi = sys.modules.get("_cffi_backend")
    if cffi is None or not isinstance(value, cffi._CDataBase):
        return None
    kind = cffi.typeof(value)
    declarations: dict[str, Code | None] = {}
    name = cffi_type(kind, declarations)

    def made(how: str, spelled: str, content: Any, after: str = "") -> Code:
        return Code(f'{{}}.{how}("{spelled}", {{}}){after}', (FFI, content), tuple(declarations.values()))

    if kind.kind in ("primitive", "enum"):
        return made("cast", name, describe(float(value) if "float" in name or "double" in name else int(value)))
    if kind.kind == "struct":
        return made("new", f"{name} *", _cffi_contents(cffi, value, describe), "[0]")
    if kind.kind not in ("pointer", "array"):
        return Unknown(f"a C {kind.kind}")
    address = describe(int(cffi.cast(cffi.new_primitive_type("uintptr_t"), value)))
    if type(address) is int and address and (kind.kind == "array" or "Own" in type(value).__name__):
        return made("new", name, _cffi_contents(cffi, value if kind.kind == "array" else value[0], describe))
    if type(address) is int and not address:
        return dotted(FFI, "NULL")
    return made("cast", cffi_type(kind.item, declarations, "*"), address)


def _cffi_contents(cffi: Any, value: Any, describe: Describe) -> Any:
    kind = cffi.typeof(value) if isinstance(value, cffi._CDataBase) else None
    if kind is not None and kind.kind == "struct":
        return [_cffi_contents(cffi, getattr(value, name), describe) for name, _ in kind.fields]
    if kind is not None and kind.kind == "array" and len(value) <= MAX_ITEMS:
        return [_cffi_contents(cffi, item, describe) for item in value]
    return Unknown("a very long C array") if kind is not None and kind.kind == "array" else describe(value)
