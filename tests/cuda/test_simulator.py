"""The simulator itself: a test that passes on it means little unless it is as strict as a GPU."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import environment

HERE = Path(__file__).parent
DRIVER_CHECKS = HERE / "programs" / "simulator_driver_checks.py"
KERNEL_CHECKS = HERE / "programs" / "simulator_kernels.py"


def run(*arguments, timeout):
    command = [HERE.parent / "cudasim" / "run", sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment(CASE_DEVICE="cuda"))


def simulate(*checks):
    return run(HERE / "programs" / "simulator_checks.py", *checks, timeout=600)


def driver_checks(prefix):
    return re.findall(rf"^def ({prefix}_\w+)\(\)", DRIVER_CHECKS.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def check_driver():
    run("-c", "", timeout=600)  # Builds the simulator, so that a short limit can end a hang.
    return lambda check: run(DRIVER_CHECKS, check, timeout=30)


@pytest.mark.parametrize("check", driver_checks("check"))
def test_behaves_like_a_driver(check, check_driver):
    done = check_driver(check)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("check", driver_checks("aborts"))
def test_a_stale_handle_aborts(check, check_driver):
    done = check_driver(check)
    assert done.returncode == -signal.SIGABRT
    assert re.match(r"cudasim: the (stream|event) 0x\w+ was destroyed", done.stderr), done.stderr


@pytest.mark.parametrize(
    "checks",
    [
        "operators_have_values random_numbers_follow_the_seed training_matches_the_cpu streams_are_lazy"
        " graphs_replay_operators_and_kernels a_refused_launch_leaves_an_error_to_fetch"
        " borrowed_memory_needs_no_alignment"
        " the_host_cannot_read_device_memory a_pointer_of_the_other_device_faults_late_and_for_good",
        "inductors_static_launcher_runs_a_kernel triton_times_kernels",
        "a_bad_index_is_a_device_side_assert",
        "a_wait_breaks_a_capture",
    ],
    ids=lambda checks: checks.split()[0],
)
def test_behaves_like_a_gpu(checks):
    done = simulate(*checks.split())
    assert done.returncode == 0, done.stderr
    assert "cudasim: skipped" not in done.stderr


def run_kernels(*checks):
    return run(KERNEL_CHECKS, *checks, timeout=600)


@pytest.mark.parametrize("makers", ["triton|inductor", "nvcc|nvrtc|torchvision"])
def test_real_kernels_agree_with_the_cpu(makers):
    checks = re.findall(rf"^def ((?:{makers})_\w+)\(\)", KERNEL_CHECKS.read_text(), re.MULTILINE)
    done = run_kernels(*checks)
    assert checks and done.returncode == 0, done.stderr
    assert "cudasim: skipped" not in done.stderr


def test_what_kernels_and_refusals_write():
    done = run_kernels(
        "an_unknown_instruction_is_refused", "a_cubin_without_ptx_is_refused", "a_kernel_prints_and_asserts"
    )
    assert (done.returncode, done.stdout) == (0, f"thread 1 of {2**40} is 12.5%\n"), done.stderr
    assert re.search(r"cudasim: skipped the kernel \w+unknown_kernel.*: the instruction pmevent", done.stderr)
    assert re.search(r"cudasim: skipped the kernel reverse.*: machine code without PTX", done.stderr)
    assert "block: [0,0,0], thread: [3,0,0] Assertion `threadIdx.x < limit` failed." in done.stderr


def test_says_when_an_allocation_is_misaligned():
    assert "cudasim: skipped the effects of alignment" in simulate("a_misaligned_allocation_is_reported").stderr


def test_a_program_may_end_while_its_backward_thread_needs_python():
    program = "import torch; torch.ones(2, device='cuda', requires_grad=True).tanh().sum().backward()"
    for _ in range(5):  # It is a race.
        done = run("-c", program, timeout=600)
        assert (done.returncode, done.stderr) == (0, "")
