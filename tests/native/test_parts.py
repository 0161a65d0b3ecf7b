"""What the detectors rest on: budgets, operands, records, forks and threads. parts/ has the C side of each test."""

import itertools
import re
import string
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tensorsan import events
from tensorsan.geometry import View

pytestmark = pytest.mark.xdist_group("native")

DETECT = Path(__file__).parents[2] / "src/tensorsan/native/detect"
LOCKS = sorted(
    name for path in DETECT.rglob("*.c") for name in re.findall(r"^(?:static )?Lock (\w+)", path.read_text(), re.M)
)
THREADS, ROUNDS = 4, 400  # As in parts/threads.c.


def skips(found):
    return [(event.why, int(event.times)) for event in found]


@pytest.mark.parametrize(
    "scenario",
    [
        "budget_against_a_model",
        "operands_grow",
        "operands_have_conditions",
        "operands_are_unreadable_once_freed",
        "operands_leave_out_what_is_not_plain",
        "operands_are_not_read_if_beta_is_zero",
    ],
)
def test_what_checks_itself(asan, scenario):
    assert asan.play(scenario) == []


def test_a_budget_counts_what_it_refuses(asan):
    assert skips(asan.play("budget_counts_what_it_refuses")) == [("they are costly", 100 - 3 - 9)]


def test_a_foreign_calls_operands_are_limited(asan):
    found = asan.play("operands_of_a_foreign_call_are_limited")
    assert skips(found) == [("only a call's first 64 tensors and addresses are followed", 2)]


def test_every_field_type_is_read_back(asan):
    found = [replace(event, pid=0, rank="", number=0) for event in asan.play("records_of_every_field_type")]
    view, known = View(72, 64, 96, "float32", 4, (2, 3), (-4, 8)), found[0].native[0]
    assert "libc" in known.library and known.offset and known.symbol == "getenv"
    assert found == [
        events.OperandsEvent(
            kind="lost-write",
            note=True,
            culprit=events.Site(file="a.py", function="f", position=[1, -1, 3, 4]),
            native=[known, events.NativePlace()],
            operands=[
                events.Operand(position=-1, view=view, name="x", device=0, use=events.Use.METADATA, has_extent=True),
                events.Operand(position=0, view=view, form=events.Form.ADDRESS),
            ],
        ),
        events.Uninitialized(
            view=view,
            address=2**64 - 1,
            elements=-(2**63),
            harm=events.Harm.READ_OUT,
            block=events.Allocation(data=0, size=2**63 - 1, shape=[2, 3]),
        ),
        events.Uninitialized(view=view, address=0, elements=0),
        events.OperandsEvent(unproved=True, operands=[]),
    ]


def test_every_byte_is_read_back(asan):
    [event] = asan.play("records_of_every_byte")
    assert event.path.encode("utf-8", "surrogateescape") == bytes(range(1, 256))


def test_repeats_are_counted(asan):
    found = asan.play("records_differ_by_line_suffix_and_variant")
    assert [(event.title, event.count) for event in found] == [("first", 6), ("suffix", 3), ("variant", 3), ("line", 3)]


def test_an_oversized_record_is_cut_after_a_whole_field(asan):
    found = asan.play("records_outgrow_the_buffer")
    optional, required = found[::2], found[1::2]
    assert [event.device for event in optional] == list(range(300))
    for room, event in enumerate(optional):
        assert event.title == (None if event.cut else "x" * (256 * 1024 - room))
    assert all(event.kind == "bad-metadata" for event in required)
    # With more room: it lacks its view, then only its last flag, and then nothing.
    stages = [(type(event), event.cut, getattr(event, "write", False)) for event in required]
    assert [stage for stage, _ in itertools.groupby(stages)] == [
        (events.Malformed, True, False),
        (events.BadMetadata, True, False),
        (events.BadMetadata, False, True),
    ]


@pytest.mark.parametrize("lock", LOCKS)
def test_a_child_goes_on_although_a_lock_was_held(asan, lock):
    symbols = subprocess.run(["nm", asan.harness], capture_output=True, text=True, check=True).stdout
    [[address], [origin]] = [re.findall(rf"^(\w+) \w {name}$", symbols, re.M) for name in [lock, "detectors_with"]]
    [event] = asan.play("fork_while_a_lock_is_held", str(int(address, 16) - int(origin, 16)))
    assert isinstance(event, events.RedzoneDamage)


def test_a_child_goes_on_although_an_event_was_being_written(asan):
    child, parent = asan.play("fork_while_an_event_is_written")
    assert isinstance(child, events.RedzoneDamage)
    assert parent.path == "parent" and parent.pid != child.pid


@pytest.fixture(params=["asan", "tsan"])
def either(request):
    return request.getfixturevalue(request.param)


def test_threads_lose_no_event(either):
    found = either.play("threads_log_events")
    assert [event.count for event in found if event.path == "shared"] == [THREADS * ROUNDS]
    assert sorted(event.flags for event in found if event.path == "own") == list(range(THREADS * ROUNDS))


def test_threads_lose_no_skipped_check(either):
    assert skips(either.play("threads_skip_checks")) == [(why, THREADS * ROUNDS) for why in string.ascii_lowercase]


def test_threads_share_the_table_of_saved_tensors(either):
    [event] = either.play("threads_save_tensors")
    assert (type(event), event.count) == (events.MutatedSaved, THREADS * ROUNDS // 2)


def test_threads_share_the_quarantine_of_borrowed_memory(either):
    assert either.play("threads_free_borrowed_memory") == []


def test_a_free_does_not_disturb_another_threads_check_of_redzones(either):
    assert either.play("threads_check_and_free_redzones") == []
