"""Many, large and short-lived tensors, scarce resources, and forks among threads."""

import pytest
from support.programs import OVERRUN, TENSORSAN, execute, sanitized, write

MEGABYTES = "__import__('resource').getrusage(0).ru_maxrss // 1024"


@pytest.mark.parametrize("markers", ["1", "0"], ids=["with-markers", "without"])
def test_many_live_tensors_leave_the_program_its_mappings(tmp_path, markers):
    source = """
        import ctypes, mmap, torch
        small = [torch.full((4,), i) for i in range(100_000)]
        medium = [torch.full((3000 + i % 9000,), i, dtype=torch.int32) for i in range(9000)]
        limit = min(int(open("/proc/sys/vm/max_map_count").read()), 65530)
        own_mappings = [mmap.mmap(-1, 4096) for _ in range(limit - 3000)]
        assert small[-1].sum() == 4 * 99_999 and all(x[0] == x[-1] == i for i, x in enumerate(medium))
        ctypes.memset(small[-1].data_ptr(), 0, 36)
        ctypes.memset(medium[1].data_ptr(), 0, 4 * 3002)
    """
    run = sanitized(tmp_path, "--keep-going", write(tmp_path, source), TENSORSAN_GUARD_MARKERS=markers)
    assert run.places == [("out-of-bounds-write", 7), ("out-of-bounds-write", 8)], run.err
    assert "some small tensors" in run.unchecked
    assert markers == "1" or "MADV_GUARD_INSTALL" in run.unchecked


def test_damage_to_a_tensor_that_is_never_freed_or_looked_at(tmp_path):
    source = """
        import ctypes, torch
        hoard = [torch.zeros(4) for _ in range(12_000)]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(hoard))
        step = hoard[-2].data_ptr() - hoard[-3].data_ptr()
        (ctypes.c_float * 5).from_address(hoard[-2].data_ptr() + step)[4] = 1
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert run.places == [("out-of-bounds-write", 2)], run.err


def test_memory_stays_bounded(tmp_path):
    source = f"""
        import torch
        start = {MEGABYTES}
        for _ in range(200_000):
            torch.ones(2048).data_ptr()
        for size in range(1000, 6_000_000, 29_001):
            torch.ones(size).data_ptr() if size % 2 else torch.ones(size)
        x = torch.ones(4)
        for _ in range(100_000):
            x[[0]].zero_()
        huge = torch.empty(2 << 30)
        huge[:10] = 1
        print(huge[:10].sum().item(), {MEGABYTES} - start < 256)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert run.out == "10.0 True\n", run.err
    assert [(finding["kind"], finding["count"]) for finding in run.report["findings"]] == [("lost-write", 100_000)]


def test_a_limit_on_address_space_and_no_room_for_files(tmp_path):
    script = write(tmp_path, OVERRUN)
    command = ["sh", "-c", 'ulimit -v 12000000 && exec "$@"', "sh", *TENSORSAN, "run", script]
    run = execute(command, tmp_path, TMPDIR="/proc/no-such-folder")
    assert run.code == 66
    assert "error[out-of-bounds-write]" in run.err


def test_100_forks_while_six_threads_allocate(tmp_path):
    source = """
        import os, threading, numpy, torch
        torch.set_num_threads(1)
        done = threading.Event()

        def allocate():
            while not done.is_set():
                (torch.empty(3000).fill_(1) + 1).data_ptr(), numpy.ones(500)

        threads = [threading.Thread(target=allocate) for _ in range(6)]
        [thread.start() for thread in threads]
        for _ in range(100):
            if not (child := os.fork()):
                os._exit(int(numpy.ones(700).sum() + torch.ones(9).sum()) - 709)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.places) == (0, []), run.err
