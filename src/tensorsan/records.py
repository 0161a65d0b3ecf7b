"""The base of the schema's classes.

`@dataclass` compiles three functions for each class, which would cost every watched process tens of milliseconds.
So these are dataclasses that share theirs.
"""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Record:
    """A subclass behaves as if it had `@dataclass(kw_only=True)`."""

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` makes one from the signature, slowly.
        dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self, **values: Any) -> None:
        for each in fields(self):  # type: ignore[arg-type]
            default = each.default if each.default_factory is MISSING else each.default_factory()
            if (value := values.pop(each.name, default)) is MISSING:
                raise TypeError(f"{type(self).__name__} needs {each.name!r}")
            setattr(self, each.name, value)
        if values:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(values))!r}")
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{vars(self)})"
