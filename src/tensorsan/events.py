"""The events that watched processes record."""

from typing import Any

Event = dict[str, Any]
