"""The simulator itself: a test that passes on it means little unless it is as strict as a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def simulate(*checks):
    command = [HERE.parent / "cudasim" / "run", sys.executable, HERE / "programs" / "simulator_checks.py", *checks]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    "checks",
    [
        "operators_have_values random_numbers_follow_the_seed training_matches_the_cpu streams_are_lazy"
        " graphs_replay_operators_and_kernels a_refused_launch_leaves_an_error_to_fetch"
        " the_host_cannot_read_device_memory a_pointer_of_the_other_device_faults_late_and_for_good",
        "a_bad_index_is_a_device_side_assert",
        "a_wait_breaks_a_capture",
    ],
    ids=lambda checks: checks.split()[0],
)
def test_behaves_like_a_gpu(checks):
    done = simulate(*checks.split())
    assert done.returncode == 0, done.stderr
    assert "cudasim: skipped" not in done.stderr


def test_says_when_it_skips_a_kernel():
    assert "cudasim: skipped the kernel" in simulate("a_kernel_without_a_twin_is_reported").stderr
