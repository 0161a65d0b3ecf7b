"""`--pdb` opens the debugger in the culprit's frame, by each way of starting."""

import sys

from support.programs import execute, plain, sanitized, write

OVERRUN = """
    import ctypes, numpy as np
    def fill(rows, count):
        secret = "in the frame"
        ctypes.memset(rows.ctypes.data, 1, count)
    def test_fill():
        fill(np.zeros(10, np.float32), 44)
        print("went on")
"""


def test_an_error_shows_the_frame_and_then_stops(tmp_path):
    program = write(tmp_path, OVERRUN + "    test_fill()\n")
    run = sanitized(tmp_path, "--pdb", program, stdin="p secret, count\nnext\nup\ncontinue\n")
    assert (run.code, run.places) == (66, [("out-of-bounds-write", 4)])
    assert "('in the frame', 44)" in run.out and "cannot be stepped" in run.out and "(6)test_fill()" in run.out
    assert "went on" not in run.out and run.err.count("error[out-of-bounds-write]") == 1


def test_streams_that_the_program_has_redirected_or_closed(tmp_path):
    change = "    import io, sys; sys.stdout = sys.stderr = io.StringIO(); sys.stdin.close()\n"
    run = sanitized(tmp_path, "--pdb", write(tmp_path, OVERRUN + change + "    test_fill()\n"))
    assert "(Pdb) " in run.out and "error[out-of-bounds-write]" in run.err and "debugger could not run" in run.err
    assert run.err.endswith("the program was stopped (exit code 66)\n")


def test_a_fault_that_cannot_be_resumed(tmp_path):
    source = "import ctypes\ndef read(address):\n    ctypes.string_at(address, 1)\nread(8)\n"
    run = sanitized(tmp_path, "--pdb", write(tmp_path, source), stdin="p address * 111\n")
    assert (run.code, run.places) == (66, [("wild-access", 3)]) and "888" in run.out


def test_frames_that_have_returned_and_torchs_own_error(tmp_path):
    source = """
        import torch
        def scale(x):
            weight = torch.empty(3)
            return x * weight
        def root(x):
            shifted = x - 2
            return shifted.sqrt()
        def pick(x, rows):
            return x[rows]
        print(scale(torch.ones(3)).sum().item())
        root(torch.ones(3, requires_grad=True)).sum().backward()
        pick(torch.ones(3), torch.tensor([5]))
    """
    commands = "p 'A', weight.shape\nc\np 'B', shifted.tolist()\nc\np 'C', rows.tolist()\nc\n"
    run = sanitized(tmp_path, "--pdb", "--nan", write(tmp_path, source), stdin=commands)
    assert run.code == 66 and sorted(line for _, line in run.places) == [4, 7, 9]
    assert [
        each for each in ("'A', torch.Size([3])", "'B', [-1.0, -1.0, -1.0]", "'C', [5]") if each not in run.out
    ] == []


def test_quit_ends_a_program_that_would_go_on_and_an_ignored_kind_opens_nothing(tmp_path):
    program = write(tmp_path, OVERRUN + "    test_fill()\n")
    assert "went on" in sanitized(tmp_path, "--pdb", "--keep-going", program, stdin="c\n").out
    run = sanitized(tmp_path, "--pdb", "--keep-going", program, stdin="q\n")
    assert run.code == 66 and "went on" not in run.out
    run = sanitized(tmp_path, "--pdb", "--ignore", "out-of-bounds-write", program, stdin="q\n")
    assert (run.code, run.out) == (0, "went on\n")


def test_under_enable_and_pytest(tmp_path):
    program = write(tmp_path, "    import tensorsan; tensorsan.enable(pdb=True)" + OVERRUN + "    test_fill()\n")
    run = plain(tmp_path, program, stdin="p secret\nc\n")
    assert "'in the frame'" in run.out and "tensorsan.Found" in run.err
    test = write(tmp_path, OVERRUN + "    def test_next(): pass", "test_fill.py")
    run = execute([sys.executable, "-m", "pytest", "--tensorsan", "--tensorsan-pdb", test], tmp_path, "p secret\nc\n")
    assert run.code == 1 and "(Pdb) 'in the frame'" in run.out and "1 failed, 1 passed in" in run.out
    run = execute([sys.executable, "-m", "pytest", "--tensorsan-pdb", test], tmp_path, "quit\n")
    assert run.code == 1 and "tensorsan: 1 error" in run.out and " 1 failed in" in run.out


def test_a_worker_shows_no_prompt_that_it_cannot_read_from(tmp_path):
    start = "    import multiprocessing\n    multiprocessing.get_context('fork').Process(target=test_fill).start()\n"
    run = sanitized(tmp_path, "--pdb", write(tmp_path, OVERRUN + start))
    assert run.code == 66 and "no input for the debugger" in run.out and "(Pdb)" not in run.out
