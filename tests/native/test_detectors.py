"""Each detector on the scenarios in scenarios/, under ASan and UBSan.

An expected event names only the fields that matter. A dict stands for a record, and a string for a site whose line of
the scenario has that text. `offset` is the event's address from the start of its block, or else of its view.
"""

import linecache
import re
from pathlib import Path

import pytest

from tensorsan import events
from tensorsan.events import Escape, Harm, Memory, Use

pytestmark = pytest.mark.xdist_group("native")


def event(cls, **fields):
    weight = {"note": False, "unproved": False} if issubclass(cls, events.Evidence) else {}
    return {"__class__": cls, "count": 1, "cut": False} | weight | fields


def skip(why):
    return event(events.Skip, why=why)


def damage(offset, size, call, **fields):
    fields |= {"offset": offset, "bytes": size, "late": False, "culprit": None}
    return event(events.RedzoneDamage, calls=[{"name": call}], **fields)


def old_damage(**fields):
    return event(events.RedzoneDamage, offset=20, bytes=4, late=True, culprit="DATA_PTR", **fields)


def outside(offset, size, **fields):
    return event(events.OutsideView, offset=offset, bytes=size, **fields)


def uninitialized(call, harm=Harm.READ_OUT, **fields):
    return event(events.Uninitialized, harm=harm, origin="EMPTY", cause={"calls": [{"name": call}]}, **fields)


OTHERS_COULD = skip("other code that has the same storage could have made the change")

EXPECTED = {
    # bounds
    "kernel_writes_past_the_end": [
        damage(20, 8, "scale", stack=["FOREIGN"], block={"made": "ZEROS", "dtype": "float32", "shape": [5]})
    ],
    "kernel_writes_far_before_the_start": [damage(-400, 4, "scale")],
    "kernel_overruns_in_light_mode": [damage(20, 4, "scale")],
    "kernel_overruns_in_a_loop": [damage(20, 4, "scale", count=12)],
    "operator_overruns_its_operand": [damage(20, 4, "fill_")],
    "operator_overruns_its_result": [damage(4, 4, "sum", block={"made_by": "sum", "shape": [1]})],
    "kept_address_overruns_in_a_later_call": [damage(20, 4, "step", block={"escape": Escape.CALL, "size": 20})],
    "old_damage_is_not_the_next_calls": [event(events.RedzoneDamage, offset=20, late=True, stack=["innocent"])],
    "old_damage_is_found_at_the_free": [old_damage(stack=["DROP"])],
    "old_damage_is_found_at_exit": [old_damage()],
    "operator_reads_a_view_longer_than_its_block": [
        event(events.Overreach, block={"size": 20}, view={"sizes": (6,)}, write=False)
    ],
    # metadata
    "strides_leave_the_storage": [
        event(events.BadMetadata, view={"sizes": (5,), "strides": (8,), "storage_bytes": 32}, write=False, resized=None)
    ],
    "released_storage_gets_a_stand_in": [
        event(events.BadMetadata, view={"storage_bytes": 0}, write=True, resized="RELEASE")
    ],
    "torch_refuses_a_view_of_a_released_storage": [event(events.BadMetadata, stack=["narrow"], resized="RELEASE")],
    "extension_refuses_a_released_storage": [event(events.BadMetadata, stack=["scale"], resized="RELEASE")],
    "kernel_returns_a_misfit": [event(events.BadMetadata, result=True, block={"made_by": "make"})],
    "kernel_returns_a_view_of_its_temporary": [event(events.DanglingResult, block={"live": False, "freed_by": "make"})],
    # borrowed
    "operator_reads_freed_heap_memory": [
        event(events.StaleBorrow, memory=Memory.HEAP, result=False, borrowed="from_blob", freed="FREE", stack=["sum"])
    ],
    "kernel_gets_freed_heap_memory": [event(events.StaleBorrow, memory=Memory.HEAP, freed="FREE", stack=["scale"])],
    "kernel_returns_what_it_has_freed": [event(events.StaleBorrow, memory=Memory.HEAP, result=True)],
    "kernel_returns_its_stack": [event(events.StaleBorrow, memory=Memory.STACK, result=True)],
    "buffer_has_shrunk": [event(events.StaleBorrow, memory=Memory.BUFFER, owner="bytearray", borrowed="note_buffer")],
    # quarantine
    "kernel_returns_a_block_that_it_kept": [event(events.DanglingResult, block={"live": False, "freed": "DROP"})],
    "loop_of_calls_is_sampled": [
        skip("a loop frees so many of its calls' tensors that only a sample of them is protected")
    ],
    # outside_view
    "kernel_writes_past_its_slice": [outside(32, 8, operand={"has_extent": True, "view": {"sizes": (4,)}})],
    "kernel_ignores_a_stride": [outside(4, 4)],
    "nearest_of_two_slices_is_blamed": [outside(48, 4, operand={"position": 1})],
    "bare_address_proves_nothing": [outside(32, 4, unproved=True, operand={"has_extent": False})],
    "halo_proves_nothing": [outside(12, 24, unproved=True)],
    "part_that_was_given_earlier_is_only_suspected": [OTHERS_COULD, outside(16, 4, note=True)],
    "another_thread_writes_beside_the_slice": [OTHERS_COULD],
    "kernel_calls_python_which_writes_beside_the_slice": [
        skip("they ran Python code or changed a layout, and so may write elsewhere")
    ],
    # lost_write
    "temporary_copy_is_written": [event(events.LostWrite, named=False, writer="zero_", block={"made_by": "to"})],
    "named_copy_is_written": [event(events.LostWrite, named=True, culprit="zero_", direct=True, freed="DROP")],
    "kernel_writes_to_a_copy": [event(events.LostWrite, named=True, writer="scale", block={"made": "reshape"})],
    "source_is_read_and_then_dies_first": [event(events.LostWrite, named=True, freed="DROP(flat)")],
    # overlapping_write
    "copy_reads_what_it_has_written": [
        event(events.OperandsEvent, kind="overlapping-write", operands=[{"position": 0}, {"position": 1}])
    ],
    "one_element_is_updated_many_times": [
        event(events.OperandsEvent, kind="overlapping-write", operands=[{"use": Use.UPDATE}])
    ],
    # mutation
    "operator_changes_a_read_only_operand": [
        event(events.MutatedOperand, operand={"position": 1, "name": "other", "use": Use.READ})
    ],
    "thread_with_an_array_may_have_made_the_change": [event(events.MutatedOperand, note=True)],
    "another_thread_changes_a_read_only_operand": [skip("another thread was writing to the same storage")],
    "kernel_changes_a_saved_tensor": [
        event(events.MutatedSaved, culprit="scale", writer="scale", saved="SAVE", stack=["BACKWARD"], unseen=False)
    ],
    "saved_tensor_changes_through_data": [event(events.MutatedSaved, culprit="detached", writer="fill_")],
    "saved_tensor_changes_through_numpy": [event(events.MutatedSaved, culprit="NUMPY", writer=None, unseen=True)],
    "replays_show_that_the_step_is_affected": [event(events.MutatedSaved, culprit="scale")],
    "step_cannot_be_replayed": [event(events.MutatedSaved, culprit="scale", note=True)],
    # uninitialized
    "element_is_read_out": [uninitialized("item", computed=False, elements=1, culprit="ITEM")],
    "first_computation_is_blamed": [
        uninitialized("twice", computed=True, elements=2, offset=24, culprit="twice", stack=["ITEM"])
    ],
    "copy_is_not_blamed": [uninitialized("sum", computed=True, elements=2, offset=24)],
    "computation_in_place_is_blamed": [uninitialized("twice_", computed=True, elements=2)],
    "comparison_hides_the_nan": [uninitialized("positive", computed=True, elements=2)],
    "mask_lets_an_integer_through": [uninitialized("mul", computed=True, view={"dtype": "int64"})],
    "kernel_accumulates_into_empty": [uninitialized("accumulate", computed=True)],
    "kernel_returns_a_number_from_it": [uninitialized("last", elements=2)],
    "loss_depends_on_it": [uninitialized("sum", Harm.BACKWARD, stack=["backward_root"])],
    "large_tensor_is_filled_when_it_is_read": [uninitialized("sum", elements=8)],
    # fault
    "kernel_writes_to_the_guard": [
        event(events.Fault, offset=64, write=True, foreseen=False, worker=False, operands=[{"position": 0}])
    ],
    "kernel_reads_the_guard": [event(events.Fault, offset=64, write=False, block={"live": True})],
    "read_of_the_guard_leads_to_a_write": [event(events.Fault, offset=64, write=True, foreseen=True)],
    "kernel_writes_to_a_freed_block": [event(events.Fault, offset=12, block={"live": False, "freed": "DROP"})],
    "worker_writes_to_the_guard": [event(events.Fault, offset=64, worker=True, stack=["parallel"])],
    "known_kernel_reads_a_whole_vector": [skip("BLAS and similar kernels read whole vectors there by design")],
}


def scenarios(macro):
    return [
        pytest.param(name, id=f"{path.stem}-{name}")
        for path in sorted(Path(__file__).with_name("scenarios").glob("*.c"))
        for name in re.findall(rf"^{macro}\((\w+)\)", path.read_text(), re.MULTILINE)
    ]


def field_of(record, name):
    return record.address - (record.block or record.view).data if name == "offset" else getattr(record, name)


def outline(found, expected):
    """As much of `found` as `expected` names. The two are equal if they match."""
    if isinstance(expected, dict) and found is not None and isinstance(found, expected.get("__class__", object)):
        return {name: outline(field_of(found, name), value) for name, value in expected.items()}
    if isinstance(expected, list) and len(found) == len(expected):
        return list(map(outline, found, expected))
    if isinstance(expected, str) and isinstance(found, events.Site):
        line = linecache.getline(found.file, found.position[0])
        return expected if expected in line else line
    return found


@pytest.mark.parametrize("scenario", scenarios("FAULTY"))
def test_faulty(asan, scenario):
    expected = EXPECTED[scenario]
    found = asan.play(scenario, exit_code=66 if expected[0]["__class__"] is events.Fault else 0)
    assert outline(found, expected) == expected


@pytest.mark.parametrize("scenario", scenarios("FAULTY"))
def test_fixed(asan, scenario):
    assert asan.play(scenario, "fixed") == []


@pytest.mark.parametrize("scenario", scenarios("LEGAL"))
def test_legal(asan, scenario):
    expected = EXPECTED.get(scenario, [])
    assert all(each["__class__"] is events.Skip for each in expected)
    assert outline(asan.play(scenario), expected) == expected


def test_each_expectation_has_a_scenario():
    assert set(EXPECTED) <= {case.values[0] for case in scenarios("(?:FAULTY|LEGAL)")}
