"""Connects the checks that run inside the watched process to its memory and its log."""

from __future__ import annotations

import dataclasses
import json

from tensorsan.diagnose.claim import Claim
from tensorsan.geometry import View
from tensorsan.watch import _core


def record(claim: Claim) -> None:
    # Kind and severity are part of the type, so that two of them on one line are not taken for repeats.
    details = json.dumps({**dataclasses.asdict(claim), "severity": claim.severity})
    _core.emit(f"claim:{claim.kind}:{claim.severity}", details, claim.severity == "error")


class LiveMemory:
    def first_outside(self, view: View, low: int, high: int) -> int | None:
        return _core.first_outside(view.data, view.itemsize, view.sizes, view.strides, low, high) or None

    def integer(self, address: int, itemsize: int) -> int:
        return int.from_bytes(_core.memory(address, itemsize), "little", signed=True)
