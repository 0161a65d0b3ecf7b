"""The fault handler in other modes, and beside threads that do not stand still."""

from support.programs import plain, sanitized, write


def test_a_handler_that_jumps_out_raises_nothing_under_enable(tmp_path):
    source = """
        import faulthandler, tensorsan
        from support import kernels
        tensorsan.enable()
        lib = kernels.load("effects.c")
        lib.install_handler(0)
        print(lib.is_readable(1 << 30), lib.is_readable(8), tensorsan.findings())
        faulthandler.enable()
        try:
            lib.fill_window(1 << 30, 0, 1)
        except tensorsan.Found as found:
            print(found.findings[0].kind)
    """
    run = plain(tmp_path, write(tmp_path, source))
    assert (run.code, run.out, run.err) == (0, "0 0 []\nwild-access\n", "")


def test_a_native_thread_faults_while_python_runs_on(tmp_path):
    source = """
        import ctypes, numpy as np
        from support import kernels
        lib = kernels.load("effects.c")
        def churn(depth):  # Frames and their code come and go.
            return depth and sum(eval("(lambda: churn(depth - 1))()", {"churn": churn, "depth": depth}) for _ in "a")
        for _ in range(20):
            x = np.zeros(1024, np.float32)
            left = ctypes.c_int64.from_address(lib.fill_in_background(x.ctypes.data, 1025))
            while left.value:
                churn(200)
            lib.fill_window(x.ctypes.data, 0, 1)
        print("done")
    """
    run = sanitized(tmp_path, "--light", "--keep-going", write(tmp_path, source))
    assert (run.code, run.out) == (66, "done\n"), run.err
    assert {kind for kind, _ in run.places} == {"out-of-bounds-write"}
