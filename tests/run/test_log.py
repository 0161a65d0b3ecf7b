"""What a watched process records reaches the report, and no other file."""

from support.programs import sanitized, write


def test_skipped_checks_are_counted_over_threads_forks_and_a_kill(tmp_path):
    source = """
        import os, threading
        from tensorsan.watch import _core
        def skip():
            for _ in range(2500):
                _core.unchecked("rows", "over budget")
        threads = [threading.Thread(target=skip) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        _core.unchecked("rows", "another reason")
        if not os.fork():
            skip()
            os._exit(0)
        os.wait()
        for number in range(3000):
            _core.unchecked(f"thing {number}", "why")
        os.kill(os.getpid(), 9)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    entries = run.report["unchecked"]
    assert {"what": "rows", "why": "over budget", "count": 10000} in entries
    assert {"what": "rows", "why": "another reason"} in entries
    assert "unchecked: rows: over budget (10,000 times)\n" in run.err
    assert sum(entry.get("count", 1) for entry in entries if entry["what"].startswith(("thing", "other"))) == 3000
