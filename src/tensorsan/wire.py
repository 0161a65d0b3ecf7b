"""An event as one line of JSON, and back. The schema's annotations say how."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable
from enum import Enum
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from tensorsan import logfile
from tensorsan.events import CLASSES, Event, Evidence, Located, Malformed
from tensorsan.finding import describe_failure
from tensorsan.kinds import KINDS

_Decoder = Callable[[Any], Any]


def type_of(event: Event) -> str:
    """With its suffixes."""
    if isinstance(event, Malformed):
        return event.type
    if not isinstance(event, Evidence):
        return event.TYPE
    return ":".join([event.TYPE, event.kind, *["unproved"] * event.unproved, *["note"] * event.note])


def encode(value: Any) -> Any:
    """As plain JSON values. A field that has its default is left out."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {}
    for field in dataclasses.fields(value):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if (content := getattr(value, field.name)) != default:
            fields[field.name.removesuffix("_")] = encode(content)
    return fields


def line_of(event: Event) -> bytes:
    """The count comes first, where a reader looks for it again."""
    header = {"count": event.count, "type": type_of(event), "pid": os.getpid()}
    return json.dumps(header | encode(event)).encode() + b"\n"


def append_event(path: str, event: Event) -> None:
    """Adds an event to a log without the native core."""
    with open(logfile.open_log(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(line_of(event))


def parse_event(line: bytes) -> Event | None:
    """None for a line that is no record at all, and `Malformed` for a record that does not fit the schema."""
    try:
        record = json.loads(line.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError):
        return None
    if not (isinstance(record, dict) and isinstance(record.get("type"), str) and "count" in record):
        return None
    name, *suffixes = record["type"].split(":")
    for suffix in suffixes:
        record = ({"kind": suffix} if suffix in KINDS else {suffix: True}) | record
    try:
        # The core wraps the fields that Python gives it in "details".
        event: Event = _decode_record(CLASSES[name], record.get("details", {}) | record)
        if isinstance(event, Evidence) and event.kind not in KINDS:
            raise ValueError(f"{event.kind!r} is no kind")
    except (KeyError, TypeError, ValueError) as error:
        return _salvage(record, error)
    return event


def _salvage(record: dict[str, Any], error: Exception) -> Malformed:
    name, *suffixes = record["type"].split(":")
    event = Malformed(type=record["type"], failure=describe_failure(error), note="note" in suffixes)
    if likeliest := CLASSES.get(name, Event).LIKELIEST_KIND:
        event.kind = next((suffix for suffix in suffixes if suffix in KINDS), likeliest)
    for field, decode in _field_decoders(Located).items():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            setattr(event, field, decode(record[field]))
    return event


@functools.cache
def _decoder(annotation: Any) -> _Decoder:
    """A function that turns a JSON value into one of this type, or raises `TypeError` or `ValueError`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):  # None is never written.
        return _decoder(parts[0])
    if origin in (list, tuple):
        item = _decoder(parts[0])
        return lambda value: origin(map(item, _expect(list, value)))
    if origin is dict:
        item = _decoder(parts[1])
        return lambda value: {key: item(content) for key, content in _expect(dict, value).items()}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return functools.partial(_decode_record, annotation)
    if annotation is bool:  # The CUDA back end writes its flags as numbers.
        return lambda value: bool(_expect(int, value))
    if issubclass(annotation, Enum):
        return lambda value: annotation(_expect(str, value))
    return functools.partial(_expect, annotation)


@functools.cache
def _field_decoders(cls: type) -> dict[str, _Decoder]:
    annotations = get_type_hints(cls)
    return {field.name: _decoder(annotations[field.name]) for field in dataclasses.fields(cls)}


def _decode_record(cls: type, value: Any) -> Any:
    record = _expect(dict, value)
    fields = {}
    for name, decode in _field_decoders(cls).items():
        if (key := name.removesuffix("_")) in record:
            fields[name] = decode(record[key])
    return cls(**fields)


def _expect(expected: type, value: Any) -> Any:
    if not isinstance(value, expected):
        raise TypeError(f"{value!r} is no {expected.__name__}")
    return value
