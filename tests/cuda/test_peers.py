"""Correct programs are never hung, changed or stopped, in any mode, and damage is charged to its own launch."""

import pytest
from cuda_harness import SCENARIOS, assert_clean, assert_named, run_each, scenarios_in

SCRIPT = SCENARIOS / "peers.py"
HELPERS = {"warm_up", "waits_so_far"}
KINDS = {name: kinds for name, kinds in scenarios_in(SCRIPT).items() if name not in HELPERS}
CORRECT = {name: [SCRIPT, name, "--fixed"] for name in KINDS}
FAULTY = {name: [SCRIPT, name] for name, kinds in KINDS.items() if kinds}
# Each of the others takes a deadline's time or a slow import, and goes the same way in every mode.
IN_OTHER_MODES = {
    "--light": ["pipeline_stage", "stream_destroyed_before_the_address_is_taken", "capture_that_began_unseen"],
    "--exact": [
        *("pipeline_stage", "operators_while_a_receive_is_pending", "receive_in_the_launchs_own_stream"),
        *("voxels_from_transposed_coordinates", "cursor_that_advances", "packed_bits_that_match_a_red_zone"),
        *("recorded_stream_destroyed_after_the_free", "alignment_and_copies_between_devices", "tritons_benchmark"),
    ],
}


@pytest.fixture(scope="module")
def plain():
    return run_each(CORRECT)


@pytest.fixture(scope="module")
def watched():
    return run_each(CORRECT, ["--keep-going"])


@pytest.fixture(scope="module")
def faulty():
    return run_each(FAULTY, ["--keep-going"])


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_left_alone(name, watched, plain):
    assert_clean(watched[name], plain[name])


@pytest.mark.parametrize("mode", IN_OTHER_MODES)
def test_in_the_other_modes_too(mode, plain):
    outcomes = run_each({name: CORRECT[name] for name in IN_OTHER_MODES[mode]}, ["--keep-going", mode])
    for name, outcome in outcomes.items():
        assert_clean(outcome, plain[name])


@pytest.mark.parametrize("name", FAULTY)
def test_the_bug_is_named(name, faulty):
    assert_named(faulty[name], KINDS[name], SCRIPT)
    assert len(faulty[name].findings) == 1


def test_damage_by_unseen_work_says_so(faulty):
    (finding,) = faulty["overrun_by_an_unseen_launch"].findings
    assert finding["message"].startswith("work that tensorsan did not see wrote")
    assert "the damage was there before this call" in [step["label"] for step in finding["story"]]


def test_damage_by_one_of_several_launches_says_so(faulty):
    (finding,) = faulty["overrun_by_one_of_two_launches_that_were_not_waited_for"].findings
    assert "any of them may be the writer" in finding["notes"]
    assert "the last of them is launched here" in [step["label"] for step in finding["story"]]


def test_each_check_that_could_not_wait_is_counted(watched):
    reasons = {gap["why"] for gap in watched["pipeline_stage"].unchecked}
    assert {
        "other work on the GPU did not end in time",
        "earlier work in their stream did not end in time",
        "they did not end in time, and may have been waiting for later work",
        "they were being timed, as by an autotuner",
    } <= reasons


def test_no_wait_holds_up_nccls_watchdog():
    outcome = run_each({"one": CORRECT["watchdog_runs_during_a_wait"]}, [])["one"]
    assert outcome.code == 0 and [gap for gap in outcome.unchecked if "in time" in gap["why"]] == []
