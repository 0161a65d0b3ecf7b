"""Writes base/schema.h, the native side of the Python files that setup.py lists as SCHEMA, for each build.

usage: schema_header.py FOLDER
"""

from __future__ import annotations

import dataclasses
import re
import sys
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

import tensorsan.watch.codes  # noqa: F401
from tensorsan import events, kinds
from tensorsan.geometry import Address, View
from tensorsan.rules import indexing

FILLED_BY_THE_LOG = {"count", "pid", "cut"}
CPP_KEYWORDS = {"operator", "protected"}
# For each plain type: its C type, and its FieldType in base/fields.h.
PLAIN = {
    int: ("int64_t", "INT"),
    bool: ("bool", "FLAG"),
    str: ("const char *", "TEXT"),
    Address: ("const void *", "ADDRESS"),
    events.Suffix: ("bool", "SUFFIX"),
    events.KindSuffix: ("Kind", "KIND"),
    # The core has types of its own for these, and makes their records only if it writes them.
    View: ("const View *", "VIEW"),
    events.Site: ("const struct Site *", "SITE"),
    events.NativePlace: ("const void *", "CODE"),
}


def struct_name(cls: type) -> str:
    return cls.__name__.removesuffix("Event").removesuffix("Record") + (
        "Event" if issubclass(cls, events.Event) else "Record"
    )


def constant(prefix: str, name: str) -> str:
    return f"{prefix}_{name}".upper().replace("-", "_")


def declare_enum(cls: type[Enum]) -> str:
    """With the members' values if those are texts, and a table for each property, which must be a bool."""
    name, prefix = cls.__name__, re.findall("[A-Z][a-z]*", cls.__name__)[0]
    is_numbered = issubclass(cls, int)
    constants = [constant(prefix, member.name) + (f" = {member.value}" if is_numbered else "") for member in cls]
    lines = [f"typedef enum {{ {', '.join(constants)} }} {name};", f"enum {{ {name}_count = {len(cls)} }};"]
    if not is_numbered:
        values = ", ".join(f'"{member.value}"' for member in cls)
        lines.append(f"static const char *const {name}_names[] = {{{values}}};")
    for fact in (key for key, value in vars(cls).items() if isinstance(value, property)):
        values = ", ".join(f"{getattr(member, fact):d}" for member in cls)
        lines.append(f"static const bool {name}_{fact}[] = {{{values}}};")
    return "\n".join([*lines, ""])


def describe(annotation: Any) -> tuple[str, str, str]:
    """A field's C type, its FieldType, and the names or the schema that go with that."""
    is_optional = get_origin(annotation) in (Union, UnionType)
    if is_optional:
        annotation = get_args(annotation)[0]
    if is_optional and annotation is int:
        return "OptionalInt", "OPTIONAL_INT", "NULL"
    if annotation in PLAIN:
        return *PLAIN[annotation], "NULL"
    if issubclass(annotation, Enum):
        c_type, field_type = ("OptionalInt", "OPTIONAL_ENUM") if is_optional else (annotation.__name__, "ENUM")
        return c_type, field_type, f"{annotation.__name__}_names"
    return struct_name(annotation), "RECORD", f"&{struct_name(annotation)}_schema"


def declare_struct(cls: type) -> str:
    name, annotations = struct_name(cls), get_type_hints(cls, include_extras=True)
    members, rows = ["bool is_set;"], []
    for field in dataclasses.fields(cls):
        if field.name in FILLED_BY_THE_LOG:
            continue
        key, annotation = field.name.removesuffix("_"), annotations[field.name]
        member = f"{key}_" if key in CPP_KEYWORDS else key
        is_list = get_origin(annotation) in (list, tuple)
        c_type, field_type, detail = describe(get_args(annotation)[0] if is_list else annotation)
        is_required = field.default is field.default_factory is dataclasses.MISSING
        members.append(f"LIST_OF({c_type}) {member};" if is_list else f"{c_type} {member};")
        shape = f"offsetof({name}, {member}), sizeof({c_type}), {is_list:d}, {is_required:d}"
        rows.append(f'{{"{key}", FIELD_{field_type}, {shape}, {detail}}},')
    kind = constant("KIND", getattr(cls, "LIKELIEST_KIND", "") or "unstated")
    head = f'"{getattr(cls, "TYPE", "")}", {kind}, {name}_fields, {len(rows)}'
    return "\n".join(
        [
            "typedef struct {",
            *(f"  {member}" for member in members),
            f"}} {name};",
            f"static const Field {name}_fields[] = {{",
            *(f"  {row}" for row in rows),
            "};",
            f"static const Schema {name}_schema = {{{head}}};\n",
        ]
    )


def declare_indexing() -> str:
    """The entries of a C++ map, from each name to its axis, position, wrapping and place of `ignore_index`."""
    rows = (
        f'{{"{name}", {{AXIS_{rule.axis.name}, {rule.position}, {rule.wraps:d}, {rule.ignored or -1}}}}}'
        for name, rule in indexing.OPERATORS.items()
    )
    return f"#define INDEXING_OPERATORS {', '.join(rows)}\n"


def header() -> str:
    stops = ", ".join(str(int(kind.severity == "error")) for kind in kinds.KINDS.values())
    parts = [
        "/* Made by scripts/schema_header.py. Edit the files that setup.py lists as SCHEMA. */",
        '#pragma once\n\n#include "base/fields.h"\n',
        declare_enum(Enum("Kind", {"unstated": ""} | {name: name for name in kinds.KINDS})),
        f"static const bool Kind_is_error[] = {{0, {stops}}};\n",
        f'#define TRITON_LAUNCHER "{events.TRITON_LAUNCHER}"\n',
    ]
    for cls in [View, *events.NATIVE]:
        parts.append(declare_enum(cls) if issubclass(cls, Enum) else declare_struct(cls))
    return "\n".join([*parts, declare_indexing()])


if __name__ == "__main__":
    target = Path(sys.argv[1], "base", "schema.h")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(header())
