"""Calls are repeated in a sandbox, and wrapped in place. Neither may show from outside."""

from support.programs import plain, sanitized, write


def test_repeats_reach_no_file_socket_or_shared_memory(tmp_path):
    source = """
        import os, signal, socket, torch
        from support import build
        lib, x = build.plain(), torch.ones(4, 6)[:, ::2]
        heard = []
        signal.signal(signal.SIGCHLD, lambda *_: heard.append("child"))
        os.register_at_fork(before=lambda: heard.append("fork"))

        lib.log_to_path(x.data_ptr(), b"log.txt")
        with open("log.bin", "wb") as file:
            lib.log_to_descriptor(x.data_ptr(), file.fileno())
        ours, theirs = socket.socketpair()
        lib.log_to_descriptor(x.data_ptr(), theirs.fileno())
        counter, hidden = torch.zeros(1, dtype=torch.int64).share_memory_(), torch.zeros(1).share_memory_()
        lib.count_call(x.data_ptr(), counter.data_ptr())
        lib.keep(hidden.data_ptr())
        lib.count_in_kept(x.data_ptr())
        lib.wait_unless_in(x.data_ptr(), os.getpid())
        print(open("log.txt").read().split(), os.path.getsize("log.bin"), len(ours.recv(99)), end=" ")
        print(counter.item(), hidden.item(), heard)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.out) == (0, "['1'] 4 4 1 1.0 []\n"), run.err
    assert "in log_to_path: the call reaches outside the process" in run.unchecked
    assert "in count_in_kept" in run.unchecked
    assert "in wait_unless_in: the call waits" in run.unchecked


def test_wrapped_functions_stay_the_same_objects(tmp_path):
    source = """
        import inspect, pickle, torch
        from support import build
        square, row_sums = build.extension().square, build.cython_module().row_sums
        fill, data_ptr = build.extension().fill, torch.Tensor.data_ptr
        def describe():
            return [(id(f), type(f), f.__doc__) for f in (square, row_sums, data_ptr)], inspect.signature(row_sums)
        before = describe()
        import tensorsan
        tensorsan.enable()
        assert describe() == before and build.extension().square is square
        assert pickle.loads(pickle.dumps(row_sums)) is row_sums
        try:
            fill(out=torch.zeros(3), n=4)
        except tensorsan.Found as found:
            print(found.findings[0].function)
    """
    run = plain(tmp_path, write(tmp_path, source))
    assert run.out == "bound.fill\n", run.err
