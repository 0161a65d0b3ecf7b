"""--keep-going, --light, --exact, `enable()`, what a report says, and what is said to be unchecked."""

import pytest
from support import build
from support.programs import NULL_READ, OVERRUN, plain, sanitized, write


def test_keep_going_reports_each_error_and_finishes(tmp_path):
    source = """
        import ctypes, torch
        x, released = torch.zeros(16), torch.ones(4)
        stale = torch.ones(4).data_ptr()
        released.untyped_storage().resize_(0)
        for _ in range(3):
            ctypes.memset(x.data_ptr(), 0, 20_000)
            ctypes.memset(stale, 0, 4)
            released + 1
        print("finished")
    """
    run = sanitized(tmp_path, "--keep-going", write(tmp_path, source))
    assert (run.code, run.out) == (66, "finished\n")
    assert run.places == [("out-of-bounds-write", 6), ("use-after-free", 7), ("bad-metadata", 8)]
    assert [finding["count"] for finding in run.report["findings"]] == [3, 3, 3]


def test_light_sees_overruns_and_says_what_it_does_not(tmp_path):
    run = sanitized(tmp_path, "--light", write(tmp_path, f"import torch\ntorch.empty(3).sum().item()\n{OVERRUN}"))
    assert run.places == [("out-of-bounds-write", 5)]
    assert "light mode" in run.unchecked


def test_exact_sees_a_small_read_by_one_of_torchs_kernels(tmp_path):
    source = """
        import torch
        torch.nn.functional.conv2d(torch.ones(2, 3, 9, 9), torch.ones(5, 3, 3, 3, requires_grad=True)).sum().backward()
        torch.nn.LSTM(3, 5)(torch.ones(7, 3, 3))[0].sum().backward()
        torch.nn.functional.ctc_loss(torch.zeros(1, 1, 3), torch.tensor([[3]]), [1], [1])
    """
    assert sanitized(tmp_path, "--light", "--exact", write(tmp_path, source)).places == [("out-of-bounds-read", 4)]


def test_enable_raises_and_the_process_goes_on(tmp_path):
    source = """
        import ctypes, sys, threading
        import tensorsan
        assert tensorsan.findings() == [] and "torch" not in sys.modules
        import torch
        old = torch.ones(3)
        tensorsan.enable()
        x, released = torch.zeros(16), torch.ones(4)
        released.untyped_storage().resize_(0)

        def attempt(action):
            try:
                action()
            except tensorsan.Found as found:
                print(found.findings[0].kind)

        def overrun():
            ctypes.memset(x.data_ptr(), 0, 80)

        attempt(overrun)
        attempt(overrun)
        attempt(lambda: [released * 2, print("too late")])
        thread = threading.Thread(target=attempt, args=[lambda: released * 3])
        thread.start(), thread.join()
        del old
        torch.empty(2).sum().item()
        print(*[(f.kind, f.count, f.culprit.line) for f in tensorsan.findings()][::3])
    """
    run = plain(tmp_path, write(tmp_path, source))
    assert run.out.splitlines() == [
        *["out-of-bounds-write"] * 2,
        *["bad-metadata"] * 2,
        "('out-of-bounds-write', 2, 17) ('uninitialized-read', 1, 25)",
    ], run.err
    assert run.code == 0
    assert "warning[uninitialized-read]" in run.err


def test_enable_reports_an_error_that_it_cannot_survive(tmp_path):
    run = plain(tmp_path, write(tmp_path, f"import tensorsan\ntensorsan.enable()\n{NULL_READ}"))
    assert run.code == 66
    assert "error[wild-access]" in run.err
    assert "program.py:4" in run.err


def test_a_report_tells_the_whole_story(tmp_path):
    source = """
        import torch
        from support import build

        class Stale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                copy = x * 2
                ctx.address = copy.data_ptr()
                del copy
                return x + 1

            @staticmethod
            def backward(ctx, grad):
                build.plain().total(ctx.address, 4, 5)

        y = Stale.apply(torch.ones(2, 3, requires_grad=True))
        y.sum().backward()
    """
    (finding,) = sanitized(tmp_path, write(tmp_path, source)).report["findings"]
    assert finding["message"] == "total read a float32[2, 3] tensor that was freed on line 9"
    assert (finding["culprit"]["line"], finding["callers"][0]["line"]) == (14, 17)
    story = [(step["role"], step["frame"]["line"]) for step in finding["story"]]
    assert story == [("kernel", finding["native"]["line"]), ("forward", 16), ("made", 7), ("exposed", 8), ("freed", 9)]
    assert finding["access"]["description"] == "element [1, 1]"
    native = finding["native"]
    assert (native["function"], native["library"]) == ("total", build.plain_path())
    assert "sum += x[i]" in (build.NATIVE / "plain.c").read_text().splitlines()[native["line"] - 1]


def test_the_culprit_is_the_users_line_and_not_a_packages(tmp_path):
    write(tmp_path, "import ctypes\ndef read():\n    ctypes.string_at(8, 1)", "site-packages/vendor.py")
    script = write(
        tmp_path, "import sys\nsys.path.append(sys.path[0] + '/site-packages')\nimport vendor\nvendor.read()"
    )
    assert sanitized(tmp_path, script).places == [("wild-access", 4)]


def test_a_named_copy_that_is_never_read_before_the_end(tmp_path):
    source = "import torch\nx = torch.ones(4)\nrows = x[[0, 1]]\nrows.zero_()\nprint(x.sum())"
    assert sanitized(tmp_path, write(tmp_path, source)).places == [("lost-write", 4)]


@pytest.mark.parametrize("part", ["measure_tensors", "measure_records"])
def test_an_unknown_torch_turns_checks_off_and_says_so(tmp_path, part):
    source = f"""
        from tensorsan.watch.torch import layouts
        def unknown(torch):
            raise layouts.UnknownLayout("a field moved")
        layouts.{part} = unknown
        import ctypes, torch
        x = torch.empty(16)
        x.sum().item()
        ctypes.memset(x.data_ptr(), 0, 80)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert run.places == [("out-of-bounds-write", 8)]
    assert "a field moved" in run.unchecked
