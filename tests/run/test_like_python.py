"""Under `run`, a program behaves as under plain `python`."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from support.programs import NULL_READ, TENSORSAN, environment, execute, plain, sanitized, write

INTROSPECTION = """
    import sys
    print(sys.argv, sys.path, __name__, repr(sys.stdin.read()), "torch" in sys.modules, "json" in sys.modules)
    sys.exit(7)
"""


@pytest.mark.parametrize("start", [["my prögram/main.py"], ["-m", "tool"]], ids=["script", "module"])
def test_arguments_path_streams_and_exit_code(tmp_path, start):
    write(tmp_path, INTROSPECTION, "my prögram/main.py")
    write(tmp_path, INTROSPECTION, "tool.py")
    words = [*start, "--light", "-m", "x", "--", "--json", "é y"]
    expected, run = plain(tmp_path, *words, stdin="input"), sanitized(tmp_path, *words, stdin="input")
    assert (run.code, run.out) == (7, expected.out)
    assert run.report["findings"] == []


def test_traceback(tmp_path):
    write(tmp_path, "import ctypes\nctypes.memset()", "inner.py")
    script = write(tmp_path, "import inner")
    run = sanitized(tmp_path, script)
    assert run.code == 1
    assert run.err.startswith(plain(tmp_path, script).err)


def test_the_users_sitecustomize_runs(tmp_path):
    write(tmp_path, "import builtins; builtins.greeting = 'hello'", "site/sitecustomize.py")
    script = write(tmp_path, "import sitecustomize; print(greeting, sitecustomize.__file__)")
    run = sanitized(tmp_path, script, PYTHONPATH=f"{tmp_path / 'site'}:{environment()['PYTHONPATH']}")
    assert run.out == f"hello {tmp_path / 'site/sitecustomize.py'}\n"


def test_settings_made_before_importing_torch_count(tmp_path):
    script = write(
        tmp_path, "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch\nprint(torch.get_num_threads())"
    )
    assert sanitized(tmp_path, script).out == "1\n"


@pytest.mark.parametrize("switching", ["enable()", "enable(); faulthandler.disable()"])
def test_faulthandler_beside_us(tmp_path, switching):
    run = sanitized(tmp_path, write(tmp_path, f"import faulthandler; faulthandler.{switching}\n{NULL_READ}"))
    assert (run.code, run.places) == (66, [("wild-access", 3)])
    assert ("Fatal Python error" in run.err) == ("disable" not in switching)


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGABRT", "SIGKILL"])
def test_a_signal_that_kills_the_program_ends_run_alike(tmp_path, name):
    run = sanitized(tmp_path, write(tmp_path, f"import os, signal\nos.kill(os.getpid(), signal.{name})"))
    assert (run.code, run.places) == (-getattr(signal, name), [])


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to-run", "to-the-group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_program_once(tmp_path, send, number):
    source = f"""
        import signal, time
        got = []
        signal.signal({int(number)}, lambda *_: got.append(1))
        print(flush=True)
        while not got:
            time.sleep(0.01)
        time.sleep(0.6)
        print(len(got))
    """
    command = [*TENSORSAN, "run", write(tmp_path, source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, number)
        assert (process.stdout.read(), process.wait()) == (b"1\n", 0)


def test_a_terminal_stays_one_and_pdb_works(tmp_path):
    script = write(
        tmp_path, f"import sys\nanswer = 6 * 7\nbreakpoint()\nprint('terminal', sys.stdout.isatty())\n{NULL_READ}"
    )
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([*TENSORSAN, "run", script], env=environment(TERM="xterm", NO_COLOR=""), **streams)
    os.close(theirs)
    os.write(ours, b"p answer\nc\n")
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 66
    assert b"42" in screen and b"terminal True" in screen and b"\x1b[1;31merror" in screen


def test_output_before_an_error_is_not_lost(tmp_path):
    assert sanitized(tmp_path, write(tmp_path, f"print('buffered')\n{NULL_READ}print('after')")).out == "buffered\n"


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)", "os.closerange(3, 999)"])
def test_the_report_survives_any_ending(tmp_path, ending):
    source = f"import os, torch\nx = torch.ones(4)\nfor _ in range(1000): x[[0]].zero_()\n{ending}\n"
    run = sanitized(tmp_path, write(tmp_path, source))
    assert (run.code, run.places, run.report["findings"][0]["count"]) == (66, [("lost-write", 3)], 1000)


CHILDREN = {
    "fork": "import os\nif not os.fork():\n    import child\nos.wait()",
    "spawn": """
        import multiprocessing
        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=__import__, args=["child"])
            process.start()
            process.join()
    """,
    "shell": "import os, sys\nos.system(f'{sys.executable} child.py || true')",
    "pool-that-would-hang": "import multiprocessing as m\nm.get_context('fork').Pool(1).map(__import__, ['child'])",
}


@pytest.mark.parametrize("how", CHILDREN)
def test_a_childs_finding_counts(tmp_path, how):
    child = write(tmp_path, NULL_READ, "child.py")
    run = sanitized(tmp_path, write(tmp_path, CHILDREN[how]), RANK="3")
    (finding,) = run.report["findings"]
    assert (run.code, finding["culprit"]["file"], finding["rank"]) == (66, str(child), 3)


def test_a_command(tmp_path):
    run = sanitized(tmp_path, "--", "sh", "-c", f'"{sys.executable}" "{write(tmp_path, NULL_READ)}"; exit 0')
    assert (run.code, run.places) == (66, [("wild-access", 2)])
    without_python = sanitized(tmp_path, "--", "sh", "-c", "exit 3")
    assert without_python.code == 3
    assert "the whole program" in without_python.unchecked


def test_the_program_dies_with_run(tmp_path):
    command = [*TENSORSAN, "run", write(tmp_path, "import time\nprint(flush=True)\ntime.sleep(60)")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        start = time.monotonic()
        assert process.stdout.read() == b""
        assert time.monotonic() - start < 50


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "nothing to run"),
        (["missing.py"], "no such script: 'missing.py'"),
        (["sh"], "tensorsan run -- sh"),
        (["."], "no __main__.py"),
        (["-m", "missing_module"], "no such module"),
        (["--", "missing-command"], "command not found"),
        (["--json", "nowhere/report.json", "program.py"], "nowhere"),
    ],
)
def test_misuse_is_refused_before_the_program_starts(tmp_path, words, says):
    write(tmp_path, "print('started')")
    run = execute([*TENSORSAN, "run", *words], tmp_path)
    assert (run.code, run.out) == (2, "")
    assert says in run.err
    assert len(run.err.splitlines()) <= 2


@pytest.mark.parametrize(("prefix", "encoding"), [("\ufeff#", "utf-8"), ("# coding: latin-1", "latin-1")])
def test_source_files_as_people_save_them(tmp_path, prefix, encoding):
    line = "é = 'ü\x1b[31m'; ctypes.string_at(8, 1)"
    script = tmp_path / "sávéd.py"
    script.write_bytes(f"{prefix}\r\nimport ctypes\r\n{line}\r\n".encode(encoding))
    run = sanitized(tmp_path, script)
    culprit = run.report["findings"][0]["culprit"]
    assert (culprit["file"], culprit["line"], culprit["source"]) == (str(script), 3, line), json.dumps(culprit)
    assert "\x1b" not in run.err
    assert sys.version_info < (3, 11) or line[culprit["column"] : culprit["end_column"]] == "ctypes.string_at(8, 1)"
