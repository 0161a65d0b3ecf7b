"""What marks a class or a field for the native code."""

from typing import Annotated, TypeVar

# Events of one type at one line are repeats. What must tell two events apart is therefore appended to the type, as in
# "operands:lost-write:note": a kind as it is, and a flag by its name.
KindSuffix = Annotated[str, "suffix"]
Suffix = Annotated[bool, "suffix"]

_Class = TypeVar("_Class", bound=type)


NATIVE: list[type] = []


def native(cls: _Class) -> _Class:
    """Marks a class that the native code uses. scripts/schema_header.py gives it a C struct or enum."""
    NATIVE.append(cls)
    return cls
