"""The schema of the event log: a `Record` for each type of event, and for each record inside one.

A field's name is its key in the log, less a trailing underscore. A field that has its default may be left out.
The native code writes the classes that are marked `@native`. Their fields keep to these types: int, `Address`, bool,
str, an enum, `View`, another record, `X | None`, `list[X]`, and the two that travel in the event's type, `Suffix` and
`KindSuffix`. A subclass that needs an optional field of its base declares it again, with `field()`.
"""

# ruff: noqa: F403
from tensorsan.events.accesses import *
from tensorsan.events.base import *
from tensorsan.events.compiled import *
from tensorsan.events.cuda import *
from tensorsan.events.enums import *
from tensorsan.events.marks import *
from tensorsan.events.parts import *
from tensorsan.events.process import *
from tensorsan.events.surroundings import *
from tensorsan.events.values import *
