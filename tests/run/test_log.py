"""What a watched process records reaches the report, and no other file."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from support import build
from support.programs import NULL_READ, TENSORSAN, execute, plain, sanitized, write

from tensorsan.diagnose.diagnosis import Diagnosis
from tensorsan.events import BadFree
from tensorsan.log import Log
from tensorsan.options import Options
from tensorsan.runner.command import program_environment
from tensorsan.wire import append_event

RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
ROWS = "step,loss\n1,0.5\n"
# These need no torch, which is slow to import.
PRELUDE = """\
import ctypes, json, os, sys, time, numpy, tensorsan
from tensorsan import events; from tensorsan.watch import _core, evidence
def overrun(): x = numpy.zeros(25, "float32"); ctypes.memset(x.ctypes.data, 1, 104)
def record(kind="lost-write", **more): evidence.record(events.OperandsEvent(kind=kind, operands=[OPERAND], **more))
OPERAND = events.Operand(position=0, view=events.View(64, 64, 48, "float32", 4, (3, 4), (4, 12)))
"""


def program(folder, source, name="program.py"):
    return write(folder, PRELUDE + textwrap.dedent(source).lstrip("\n"), name)


def kinds(run):
    return [finding["kind"] for finding in run.report["findings"]]


def obstacles(*flags):
    return str(build.build("obstacles.c", "cc", "-pthread", "-ldl", "-Wl,-z,now,-z,separate-code", *flags))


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


@pytest.mark.parametrize("victim", ["file", "pipe", "another log"])
def test_a_stale_variable_writes_nowhere_and_says_so(tmp_path, victim):
    """The run is over, and its process id and descriptor have gone to another file."""
    log, table = Log(), write(tmp_path, ROWS, "losses.csv")
    variables = program_environment(log.path, Options())
    os.mkfifo(tmp_path / "pipe")
    other = {"file": table, "pipe": tmp_path / "pipe", "another log": Log().path}[victim]
    descriptor = os.open(other, os.O_RDWR | os.O_NONBLOCK)
    variables["TENSORSAN_RUN"] = variables["TENSORSAN_RUN"].replace(log.path, f"/proc/{os.getpid()}/fd/{descriptor}")
    source = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(1)'])"
    done = subprocess.run([sys.executable, "-c", source], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("is not watched")) == (0, "1\n", 1)
    if victim == "pipe":
        with pytest.raises(BlockingIOError):
            os.read(descriptor, 1)
    else:
        assert os.read(descriptor, 99) == (ROWS.encode() if victim == "file" else b"")
    os.close(descriptor)


@pytest.mark.parametrize("opened", [0, 9])
def test_a_log_whose_descriptor_is_closed_and_reused_is_replaced(tmp_path, opened):
    source = f"""
        tensorsan.enable()
        from tensorsan import wire
        from tensorsan.watch import start
        record()
        os.closerange(3, 4096)
        tables = [open("losses.csv", "r+") for _ in range({opened})]
        [os.dup2(table.fileno(), 1000) for table in tables]
        _core.unchecked("what", "why")
        try:
            wire.append_event(start.log_path(), events.Enabled())
        except OSError:
            print("refused")
        for _ in range(2):
            try:
                overrun()
            except tensorsan.Found:
                print(*(finding.count for finding in tensorsan.findings()))
    """
    table = write(tmp_path, ROWS, "losses.csv")
    run = plain(tmp_path, program(tmp_path, source))
    assert (table.read_text(), run.out) == (ROWS, "refused\n1 1\n1 2\n"), run.err
    assert run.err.count("warning[lost-write]") == 1


USE_UP = """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    try:
        while True:
            os.open(os.devnull, os.O_RDONLY)
    except OSError:
        pass
"""
HINDRANCES = {
    "descriptors used up": USE_UP,
    "descriptors closed": "    os.closerange(3, 4096)\n",
    "rights given up": "    os.getuid() or os.setuid(65534)\n",
}


@pytest.mark.parametrize("hindrance", HINDRANCES)
def test_findings_and_their_counts_get_through(tmp_path, hindrance):
    run = sanitized(
        tmp_path, program(tmp_path, f"{HINDRANCES[hindrance]}    for _ in range(12): record()\n    overrun()")
    )
    counts = [(finding["kind"], finding["count"]) for finding in run.report["findings"]]
    assert counts == [("lost-write", 12), ("out-of-bounds-write", 1)]


def test_enable_raises_and_prints_its_exit_report_while_descriptors_are_used_up(tmp_path):
    ending = "    try: overrun()\n    except tensorsan.Found: print('raised')\n    ctypes.string_at(8, 1)"
    run = plain(tmp_path, program(tmp_path, f"    tensorsan.enable()\n{USE_UP}{ending}"))
    assert (run.code, run.out) == (66, "raised\n")
    assert "error[wild-access]" in run.err


def test_a_stop_without_a_python_to_print_the_report(tmp_path):
    run = plain(
        tmp_path, write(tmp_path, f"import sys, tensorsan\nsys.executable = '/'\ntensorsan.enable()\n{NULL_READ}")
    )
    record = json.loads(run.err.splitlines()[-1])
    assert (run.code, record["type"], record["stack"][0]["position"][0]) == (66, "fault", 5)


@pytest.mark.parametrize(("fault", "says"), [("record()", "warning[lost-write]"), ("overrun()", "error[out-of-")])
def test_a_child_that_outlives_the_run_is_listed_and_prints_its_own_findings(tmp_path, fault, says):
    child = f"print(flush=True)\nsys.stdin.read()\n{fault}"
    launcher = """
        import subprocess, sys
        subprocess.Popen([sys.executable, "child.py"], stdout=subprocess.PIPE).stdout.readline()
    """
    program(tmp_path, child, "child.py")
    command = [*TENSORSAN, "run", "--json", "report.json", write(tmp_path, launcher)]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.wait() == 0
        process.stdin.close()
        before, _, after = process.stderr.read().partition("tensorsan: no findings\n")
    assert "unchecked: the rest of `python" in before and " child.py`" in before
    assert says in after and "outlived its run" in after


@pytest.mark.parametrize(
    ("start", "why"),
    [
        ("[sys.executable, 'child.py'], env={'LANG': 'C'}", "without the variables"),
        ("[sys.executable, '-S', 'child.py', '--token=secret'], env=without_site", "-S"),
    ],
)
def test_a_child_that_is_not_watched_is_listed(tmp_path, start, why):
    """The child stays until it has been looked at: a note is printed, and then another, by the same loop."""
    write(tmp_path, "import sys, numpy\nprint(flush=True)\nsys.stdin.read()", "child.py")
    source = f"""
        import subprocess
        without_site = os.environ | {{"PYTHONPATH": os.pathsep.join(sys.path)}}
        child = subprocess.Popen({start}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
        for kind in ("lost-write", "strides-ignored"):
            record(kind, note=True)
            while kind not in open("err").read():
                time.sleep(0.05)
        child.communicate()
    """
    with open(tmp_path / "err", "w") as err:
        command = [*TENSORSAN, "run", "--json", "-", program(tmp_path, source)]
        report = json.loads(subprocess.check_output(command, cwd=tmp_path, stderr=err, timeout=120))
    (gap,) = [gap for gap in report["unchecked"] if "process" in gap["what"]]
    assert gap["what"].endswith(" child.py`") and why in gap["why"]


def test_a_program_that_execs_without_the_variables_is_listed(tmp_path):
    """It stays until it has been looked at, which `run` does between two findings of its watched child."""
    write(tmp_path, "import numpy, os\nos.write(1, b'go')\nos.close(1)\nos.wait()", "unwatched.py")
    source = """
        read_end, write_end = os.pipe()
        if os.fork():
            os.dup2(write_end, 1)
            os.execve(sys.executable, [sys.executable, "unwatched.py"], {})
        os.read(read_end, 2)
        for kind in ("lost-write", "strides-ignored"):
            record(kind, note=True)
            while kind not in open("err").read():
                time.sleep(0.05)
    """
    with open(tmp_path / "err", "w") as err:
        subprocess.run([*TENSORSAN, "run", program(tmp_path, source)], cwd=tmp_path, stderr=err, timeout=120)
    assert " unwatched.py`: it was started without" in (tmp_path / "err").read_text()


def test_watched_workers_and_helpers_are_not_listed(tmp_path):
    source = """
        import multiprocessing
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(time.sleep, [0.3])
    """
    assert "`" not in sanitized(tmp_path, program(tmp_path, source)).unchecked


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_enable_reaches_workers(tmp_path, method):
    source = f"""
        import multiprocessing
        if __name__ == "__main__":
            tensorsan.enable()
            context = multiprocessing.get_context({method!r})
            with context.Pool(1) as pool:
                pool.apply(record)
                try:
                    pool.apply(overrun)
                except tensorsan.Found as found:
                    print(found.findings[0].kind)
            (worker := context.Process(target=ctypes.string_at, args=(8, 1))).start()
            worker.join()
            print(worker.exitcode, *(finding.kind for finding in tensorsan.findings()))
    """
    run = plain(tmp_path, program(tmp_path, source))
    assert run.out == "out-of-bounds-write\n66 lost-write out-of-bounds-write wild-access\n", run.err
    assert run.err.count("warning[lost-write]") == run.err.count("error[wild-access]") == 1


def test_enable_says_that_it_came_too_late_for_a_worker(tmp_path):
    source = (
        "import multiprocessing, tensorsan\nwith multiprocessing.get_context('fork').Pool(1):\n  tensorsan.enable()"
    )
    assert "unchecked: some worker processes" in plain(tmp_path, write(tmp_path, source)).err


def test_a_python_without_memfd_create_keeps_its_log_and_leaves_no_file(tmp_path):
    source = """
        vars(os).pop("memfd_create", None)
        tensorsan.enable()
        if not os.fork():
            sys.exit()
        os.wait()
        record()
        print(len(tensorsan.findings()), flush=True)
        os._exit(0)
    """
    (tmp_path / "tmp").mkdir()
    assert plain(tmp_path, program(tmp_path, source), TMPDIR=str(tmp_path / "tmp")).out == "1\n"
    assert os.listdir(tmp_path / "tmp") == []


@pytest.mark.parametrize("name", RANKS[:-1])
def test_a_launchers_rank_comes_before_the_batch_scripts(tmp_path, name):
    variables = dict.fromkeys(RANKS, "") | {"SLURM_PROCID": "0", name: "5"}
    execute([*TENSORSAN, "run", "--json", "{rank}.json", write(tmp_path, NULL_READ)], tmp_path, **variables)
    assert json.loads((tmp_path / "5.json").read_text())["findings"][0]["rank"] == 5


@pytest.mark.parametrize("mode", [[], ["--keep-going"]])
def test_a_suppression_hides_no_other_callee_on_its_line(tmp_path, mode):
    source = f"""
        library, x = ctypes.CDLL({obstacles()!r}), numpy.zeros(25, "float32")
        for function in (library.first, library.first, library.second):
            function(ctypes.c_void_p(x.ctypes.data), 104)
    """
    write(tmp_path, '[[suppress]]\nfunction = "first"', "s.toml")
    run = sanitized(tmp_path, *mode, "--suppress", "s.toml", program(tmp_path, source))
    assert [(finding["function"], finding["count"]) for finding in run.report["findings"]] == [("second", 1)]
    assert (run.code, run.report["suppressed"], run.err.count("error[")) == (66, 1, 1)


def test_a_note_does_not_hide_a_warning_on_its_line(tmp_path):
    source = """
        for note in (True, False):
            record(note=note)
            time.sleep(0.5)
    """
    run = sanitized(tmp_path, program(tmp_path, source))
    assert (run.code, [finding["severity"] for finding in run.report["findings"]]) == (66, ["warning"])
    assert run.err.count("warning[lost-write]") == 1


NOTES = """
    def notes():
        for _ in range(3): record("strides-ignored", note=True)
"""


def test_notes_are_printed_once_and_change_nothing(tmp_path):
    script = program(tmp_path, f"{NOTES}    if sys.argv[1:]: tensorsan.enable()\n    notes()\n    sys.exit(3)")
    for run in (sanitized(tmp_path, script), plain(tmp_path, script, "enabled")):
        assert (run.code, run.err.count("note[strides-ignored]")) == (3, 1)
    suite = program(tmp_path, f"{NOTES}    def test_it(): notes()", "test_it.py")
    run = plain(
        tmp_path,
        "-m",
        "pytest",
        "-p",
        "tensorsan.pytest_plugin",
        "--tensorsan",
        suite,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert (run.code, run.out.count("note[strides-ignored]")) == (0, 1)
    assert "tensorsan: 1 note" in run.out


def test_an_event_that_cannot_be_worded_costs_neither_the_job_nor_the_finding(tmp_path):
    source = """
        _core.emit("lost-write", "{}", False)
        record("strides-ignored", title="x" * 300_000)
        _core.note("libraries", "{}")
        _core.note("cell", "{}")
        record("dtype-mismatch")  # This kind has no wording for operands.
        time.sleep(0.5)
        print("finished")
    """
    run = sanitized(tmp_path, program(tmp_path, source))
    assert (run.code, run.out, "Traceback" in run.err) == (66, "finished\n", False)
    assert run.places == [("lost-write", 6), ("strides-ignored", 4), ("dtype-mismatch", 4)]
    assert "own code failed with" in run.report["findings"][0]["notes"][0]
    assert "some clashes between libraries" in run.unchecked


def test_a_failure_in_the_parent_does_not_end_the_program(tmp_path):
    parent = """
        import sys
        from tensorsan.cli import main
        from tensorsan.report import output
        output.Output.show = None
        sys.exit(main.main(["run", "program.py"]))
    """
    program(tmp_path, "record()\ntime.sleep(1)\nprint('finished')")
    run = plain(tmp_path, write(tmp_path, parent, "parent.py"))
    assert (run.code, run.out, run.err.count("warning[lost-write]")) == (66, "finished\n", 1)


def test_more_places_than_the_table_of_repeats_holds(tmp_path):
    source = """
        code = compile("evidence.record(event)\\n" * 4500, "long.py", "exec")
        event = events.OperandsEvent(kind="lost-write", operands=[OPERAND])
        exec(code), exec(code)
    """
    run = sanitized(tmp_path, program(tmp_path, source))
    assert [finding["count"] for finding in run.report["findings"]] == [2] * 4500


def test_a_fault_while_recording_keeps_the_first_finding(tmp_path):
    source = f"""
        x = numpy.zeros(25, "float32")
        ctypes.CDLL({obstacles()!r}).overrun_and_hide(ctypes.c_void_p(x.ctypes.data), 104)
    """
    run = sanitized(tmp_path, program(tmp_path, source))
    assert (run.code, run.places) == (66, [("out-of-bounds-write", 7)])


def test_a_finding_while_another_thread_loads_a_library(tmp_path):
    source = f"""
        library, x = ctypes.CDLL({obstacles()!r}), numpy.zeros(25, "float32")
        os.environ["LOADING_FLAG"] = str(ctypes.addressof(ctypes.c_int.in_dll(library, "loading")))
        library.overrun_while_loading(ctypes.c_void_p(x.ctypes.data), 104, {obstacles("-DSLOW_TO_LOAD").encode()!r})
    """
    run = sanitized(tmp_path, program(tmp_path, source))
    assert (run.code, run.report["findings"][0]["function"]) == (66, "overrun_while_loading")


def test_a_child_forked_during_a_stop_can_stop_too(tmp_path):
    source = """
        class Forking:
            def flush(self):
                if not os.fork():
                    import threading
                    sys.stdout = None
                    threading.Thread(target=ctypes.string_at, args=(8, 1)).start()
                    time.sleep(100)
        sys.stdout = Forking()
        overrun()
    """
    script = program(tmp_path, source)
    done = subprocess.run(
        [sys.executable, script],
        env=program_environment((log := Log()).path, Options()),
        stdout=subprocess.PIPE,
        timeout=60,
    )
    assert done.returncode == 66
    assert [finding.kind for finding in Diagnosis(log.path).report().findings] == ["out-of-bounds-write", "wild-access"]


def test_each_event_is_parsed_once(monkeypatch):
    log, parsed, loads = Log(), [], json.loads
    diagnosis = Diagnosis(log.path)
    monkeypatch.setattr(json, "loads", lambda text: parsed.append(text) or loads(text))
    for _ in range(50):
        append_event(log.path, BadFree())
        assert [finding.count for finding in diagnosis.news()] == [1]
    assert len(parsed) == 50
