"""Connects the checks that run inside the watched process to its memory and its log."""

from __future__ import annotations

import dataclasses
import json

from tensorsan.checks.claim import Claim
from tensorsan.events import View
from tensorsan.finding import KINDS
from tensorsan.watch import _core


def record(claim: Claim) -> None:
    # The kind is part of the type, so that two kinds on one line are not taken for repeats.
    event_type = f"claim:{claim.kind}:note" if claim.is_note else f"claim:{claim.kind}"
    _core.emit(event_type, json.dumps(dataclasses.asdict(claim)), KINDS[claim.kind] == "error" and not claim.is_note)


class LiveMemory:
    def first_outside(self, view: View, low: int, high: int) -> int | None:
        return _core.first_outside(view.data, view.itemsize, view.sizes, view.strides, low, high) or None

    def integer(self, address: int, itemsize: int) -> int:
        return int.from_bytes(_core.memory(address, itemsize), "little", signed=True)
