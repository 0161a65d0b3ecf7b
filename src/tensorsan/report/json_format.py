"""Writes and reads the JSON report. Its fields are those of the dataclasses in `tensorsan.finding`."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from tensorsan.errors import UsageError, undecodable
from tensorsan.files import read_bytes
from tensorsan.finding import Report
from tensorsan.report.recognition import LARGEST_REPORT

T = typing.TypeVar("T")
SCHEMA = 1
_LARGEST_INTEGER = 1 << 128  # Beyond any product of a size and a stride, and small enough to print.
_KIND = re.compile(r"[a-z][a-z0-9-]*")


def to_data(value: Any) -> Any:
    """A finding, or any part of one, as plain lists and dicts. Optional fields are left out when empty."""
    if dataclasses.is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {f.name: to_data(item) for f, item in items if _is_required(f) or item not in (None, "", [])}
    return [to_data(item) for item in value] if isinstance(value, list | tuple) else value


def render_json(report: Report) -> str:
    data = {"schema": SCHEMA, "findings": to_data(report.findings), "unchecked": to_data(report.unchecked)}
    if report.suppressed:
        data["suppressed"] = report.suppressed
    if report.merged:
        data["merged"] = report.merged
    # ASCII escapes carry even the bytes of a file name that is not valid UTF-8.
    return json.dumps(data, indent=2) + "\n"


class Malformed(ValueError):
    """Data that is not what the schema says. `path` leads to the offending value."""

    path = ""

    def __str__(self) -> str:
        return f"{self.path.lstrip('.') or 'the top level'} {self.args[0]}"


def from_data(cls: type[T], data: object) -> T:
    """The reverse of `to_data`. Raises `Malformed`."""
    value: T = _reader(cls)(data)  # type: ignore[arg-type]
    return value


def read_report(path: str) -> Report:
    """Raises `UsageError`, naming the file, if it is unreadable, damaged or from a newer schema."""
    content = read_bytes(path, LARGEST_REPORT)
    try:
        data = json.loads(content, parse_float=_number)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is {undecodable(error)}") from None
    except RecursionError:
        raise UsageError(f"{path} is not a report: it is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path} is {f'not valid JSON: {error}' if content.strip() else 'empty'}") from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is not int or schema < 1:
        found = f", but {json.dumps(schema):.40}" if isinstance(data, dict) and "schema" in data else ""
        raise UsageError(f'{path} is not a tensorsan report: it has no "schema" number{found}')
    if schema > SCHEMA:
        raise UsageError(f"{path} has the newer schema {schema}; this tensorsan reads schema {SCHEMA}, so upgrade it")
    if "findings" not in data:
        raise UsageError(f'{path} is not a report of findings: it has no "findings"')
    try:
        return from_data(Report, data)
    except Malformed as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _number(text: str) -> float:
    """To JSON Schema, 3.0 is an integer."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


Reader = Callable[[Any], Any]

# What the types alone do not say.
_LIMITS: dict[str, tuple[Callable[[Any], object], str]] = {
    "count": (lambda value: value is None or value >= 1, "should be at least 1"),
    "suppressed": (lambda value: value >= 0, "should not be negative"),
    "kind": (_KIND.fullmatch, "is not the name of a kind"),
}


@functools.cache
def _reader(hint: Any) -> Reader:
    """A function that checks JSON data against a type and converts it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        return _object_reader(hint)
    if origin in (list, tuple):
        return _array_reader(origin, _reader(arguments[0]))
    if origin in (types.UnionType, typing.Union):
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is typing.Literal:
        return _value_reader(lambda value: value in arguments, f"one of {', '.join(arguments)}")
    if hint is int:
        return _value_reader(lambda value: type(value) is int and abs(value) < _LARGEST_INTEGER, "an integer")
    return _value_reader(lambda value: type(value) is hint, "a string" if hint is str else f"a {hint.__name__}")


def _value_reader(accepts: Callable[[Any], bool], expected: str) -> Reader:
    def read(value: Any) -> Any:
        if not accepts(value):
            raise Malformed(f"should be {expected}")
        return value

    return read


def _array_reader(container: Any, read_item: Reader) -> Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, list):
            raise Malformed("should be an array")
        items = []
        try:
            for item in value:
                items.append(read_item(item))
        except Malformed as error:
            error.path = f"[{len(items)}]{error.path}"
            raise
        return container(items)

    return read


def _object_reader(cls: Any) -> Reader:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(cls).items()}
    required = [field.name for field in dataclasses.fields(cls) if _is_required(field)]

    def read(value: Any) -> Any:
        if not isinstance(value, dict):
            raise Malformed("should be an object")
        for name in required:
            if name not in value:
                raise Malformed(f'has no "{name}"')
        values = {}
        for name, item in value.items():
            if name not in readers:  # A later release may add fields without a new schema number.
                continue
            try:
                values[name] = readers[name](item)
                if name in _LIMITS and not _LIMITS[name][0](item):
                    raise Malformed(_LIMITS[name][1])
            except Malformed as error:
                error.path = f".{name}{error.path}"
                raise
        return cls(**values)

    return read
