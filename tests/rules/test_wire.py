"""Every class of the schema survives the log, and no damage to a record makes the reader raise."""

import dataclasses
import enum
import json
import random
import types
import typing

import pytest

from tensorsan import events, wire
from tensorsan.diagnose.diagnosis import diagnose
from tensorsan.diagnose.wordings import wording_for
from tensorsan.kinds import KINDS

EVIDENCE = [cls for cls in events.CLASSES.values() if issubclass(cls, events.Evidence)]
JUNK = [None, -1, 2.5, True, "", "junk", [], [None], [[]], {}, {"data": []}]
each_class = pytest.mark.parametrize("cls", events.CLASSES.values(), ids=events.CLASSES)


def made_up(annotation, chance):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return made_up(parts[0], chance) if chance.random() < 0.5 else None
    if origin in (list, tuple):
        return origin(made_up(parts[0], chance) for _ in range(chance.choice([0, 1, 4])))
    if origin is dict:
        return {"key": made_up(parts[1], chance)}
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        fields = {field.name: made_up(hints[field.name], chance) for field in dataclasses.fields(annotation)}
        if issubclass(annotation, events.Evidence):
            fields["kind"] = chance.choice(["", *KINDS])
        # A library's name would start addr2line.
        return annotation() if annotation is events.NativePlace else annotation(**fields)
    if issubclass(annotation, enum.Enum):
        return chance.choice(list(annotation))
    return chance.choice({bool: [False, True], int: [-1, 1, 7, 2**63], str: ["", "a", '"\n\udcff']}[annotation])


def parse(record):
    return wire.parse_event(json.dumps(record).encode())


@each_class
def test_round_trip(cls):
    chance = random.Random(0)
    for _ in range(10):
        event = made_up(cls, chance)
        assert wire.parse_event(wire.line_of(event)) == event


@each_class
def test_a_damaged_record_is_its_event_or_malformed_and_keeps_its_finding(cls):
    chance = random.Random(1)
    line = wire.line_of(made_up(cls, chance))
    record = json.loads(line)
    keys = list(record)
    cut = [{key: record[key] for key in keys[:length]} | {"cut": True} for length in range(3, len(keys))]
    mistyped = [record | {key: junk} for key in [*keys[2:], "details"] for junk in chance.sample(JUNK, 4)]
    for event in map(parse, cut + mistyped):
        assert type(event) in (cls, events.Malformed)
        finding = diagnose(event)
        if cls is not events.OutsideView:  # Its rule may find that the evidence shows no fault.
            assert (finding is not None) == (cls in EVIDENCE)
    assert {wire.parse_event(line[:length]) for length in range(0, len(line) - 1, 17)} == {None}


def test_suffixes_details_and_numbers_as_flags_become_fields():
    details = {"block": {"data": 64, "size": 4, "live": 1}}
    event = parse({"count": 2, "type": "lost-write:named:note", "pid": 7, "details": details})
    block = events.Allocation(data=64, size=4, live=True)
    assert event == events.LostWrite(count=2, pid=7, named=True, note=True, block=block)


@pytest.mark.parametrize(
    ("type", "kind", "severity"),
    [
        ("redzone", "out-of-bounds-write", "error"),
        ("cuda-race:note", "wrong-stream", "note"),
        ("operands:lost-write", "lost-write", "warning"),
    ],
)
def test_a_record_that_is_cut_short_keeps_its_kind_and_place(type, kind, severity):
    stack = [{"file": "a.py", "function": "f", "position": [3, -1, 3, -1]}]
    finding = diagnose(parse({"count": 1, "type": type, "pid": 7, "rank": "2", "stack": stack, "cut": True}))
    assert (finding.kind, finding.severity, finding.culprit.line, finding.rank) == (kind, severity, 3, 2)
    assert finding.notes[0].endswith("its record is incomplete")


@pytest.mark.parametrize("cls", [cls for cls in EVIDENCE if cls is not events.OperandsEvent])
def test_all_evidence_has_a_kind_and_a_wording(cls):
    assert cls.LIKELIEST_KIND in KINDS
    assert callable(wording_for(made_up(cls, random.Random(2))))
