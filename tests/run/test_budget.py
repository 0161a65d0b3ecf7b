"""Which calls are replayed depends on counts, and each one that is skipped is listed."""

from support.programs import plain, sanitized, write

# The 70th line of calls is the faulty one.
MANY_LINES = """
    import torch
    from support import build
    lib, x = build.plain(), torch.ones(9)
    def run():
        exec("lib.total(x.data_ptr(), 0, 9)\\n" * 69 + "lib.total(x.data_ptr(), 0, 10)")
"""


def test_the_budget_is_a_count_that_no_clock_changes(tmp_path):
    source = f"""{MANY_LINES}
    import itertools, time
    time.monotonic = time.perf_counter = time.time = itertools.count(0, 1000).__next__
    run()
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    skipped = [(entry["why"], entry["count"]) for entry in run.report["unchecked"] if "in total" in entry["what"]]
    assert (run.code, skipped) == (0, [("it had been repeated 64 times", 6)]), run.err


def test_pytest_has_no_budget(tmp_path):
    write(tmp_path, MANY_LINES.replace("def run", "def test_all"), "test_many.py")
    run = plain(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", "--tensorsan", "test_many.py", PYTEST_ADDOPTS="")
    assert "out-of-bounds-read" in run.out, run.out + run.err


def test_a_call_beside_a_busy_thread_is_made_up_for(tmp_path):
    source = """
        import ctypes, threading, torch
        from support import build
        lib, x = build.plain(), torch.ones(9)
        inside, may_leave = threading.Event(), threading.Event()
        callback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: (inside.set(), may_leave.wait(), 0)[-1])
        (thread := threading.Thread(target=callback)).start()
        inside.wait()
        for step in range(6):
            if step == 5:
                may_leave.set()
                thread.join()
            lib.total(x.data_ptr(), 0, 10)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert run.places == [("out-of-bounds-read", 12)], run.err
    assert "other threads were inside native code" in run.unchecked
