"""`-v`: says what was watched, from the counters that watch/tallies.py has put in the log."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable

from tensorsan import logfile
from tensorsan.events import Tallies, Tally
from tensorsan.grammar import counted
from tensorsan.log import read_log
from tensorsan.options import TALLY_BYTES, tallies_before

_ONLY_IF_ANY = (Tally.COMPILED_KERNEL, Tally.STEP)


def describe(logs: Iterable[str]) -> str:
    totals: Counter[Tally] = Counter()
    for log in logs:
        with open(logfile.open_log(log, os.O_RDONLY), "rb") as file:
            for offset in (offset for offset, event in read_log(log)[0].items() if isinstance(event, Tallies)):
                counters = os.pread(file.fileno(), TALLY_BYTES, tallies_before(offset))
                totals.update(dict(zip(Tally, memoryview(counters).cast("Q"), strict=False)))
    return ", ".join(_counted(totals[each], each.value) for each in Tally if totals[each] or each not in _ONLY_IF_ANY)


def _counted(number: int, noun: str) -> str:
    return counted(number, noun + "e" * (number != 1 and noun.endswith(("ss", "ch"))))
