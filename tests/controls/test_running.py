"""The controls of `run`, `enable()` and pytest, in real programs. Those that can do without torch use NumPy."""

import re
from pathlib import Path

import pytest
from support.programs import plain, sanitized, write

from tensorsan.finding import Finding, Frame, NativeFrame
from tensorsan.suppressions import Suppressions

START = "import ctypes, numpy, tensorsan\nx = numpy.zeros(16, 'float32')\n"
OVERRUN = "ctypes.memset(x.ctypes.data, 1, 4096)"
# It is a warning, and a baseline or an option may drop it.
WARNING = "print(torch.empty(3).sum().item() and '', end='')"


@pytest.mark.parametrize(
    ("source", "line", "is_ignored"),
    [
        ("f()  # tensorsan: ignore", 1, True),
        ("f()  # noqa # tensorsan:ignore [wild-access, lost-write] as agreed", 1, True),
        ("# tensorsan: ignore[lost-write]\nf()", 2, True),
        ("y = g(  # tensorsan: ignore\n  f(),\n  2,\n)", 2, True),
        ("if a:\n  y = g(\n    f(),\n  )  # tensorsan: ignore", 3, True),
        ("\ufeffg()\r\nf()  # tensorsan: ignore\r\n", 2, True),
        ("f()  # tensorsan: ignore[wild-access]", 1, False),
        ("f()  # tensorsan: ignore[wild-access", 1, False),
        ("f()  # tensorsan: ignore(wild-access)", 1, False),
        ("f()  # tensorsan: ignore wild-access", 1, False),
        ("f()  # tensorsan: ignore: wild-access, lost-write for now", 1, True),
        ("f()  # tensorsan: ignore until the wild-access is mended", 1, True),
        ("f()  # tensorsan: ignore=wild-access", 1, False),
        ("f('# tensorsan: ignore')", 1, False),
        ("g()  # tensorsan: ignore\nf()", 2, False),
        ("for a in b:  # tensorsan: ignore\n  f()", 2, False),
        ("y = g(\n  f(),\n  h(),  # tensorsan: ignore\n)", 2, False),
    ],
)
def test_where_a_comment_holds(project, source, line, is_ignored):
    (project / "a.py").write_bytes(source.encode())
    finding = Finding("lost-write", "warning", "", culprit=Frame(str(project / "a.py"), line))
    assert Suppressions().matches(finding) == is_ignored
    in_kernel = Finding("lost-write", "warning", "", native=NativeFrame(file=str(project / "a.py"), line=line))
    assert Suppressions().matches(in_kernel) == is_ignored


def test_a_comment_keeps_its_error_from_stopping_the_program(project):
    write(project, f"{START}def accepted():\n    {OVERRUN}  # tensorsan: ignore[out-of-bounds-write]", "helper.py")
    source = f"{START}import helper\nhelper.accepted()\nprint('went on')\n"
    source += f"{OVERRUN}  # tensorsan: ignore[lost-write]\nprint('too far')"
    run = sanitized(project, write(project, source))
    assert (run.code, run.out, run.places) == (66, "went on\n", [("out-of-bounds-write", 6)])
    assert run.report["suppressed"] == 1


def test_a_comment_in_a_cell(project):
    cell = f"# tensorsan: ignore\n{OVERRUN}\nprint('went on')"
    source = f"from IPython import InteractiveShell as Shell\nShell.instance().run_cell({START + cell!r})"
    run = sanitized(project, write(project, source), IPYTHONDIR=str(project))
    assert (run.code, run.out, run.report["suppressed"]) == (0, "went on\n", 1)


def test_an_ignored_error_does_not_stop_the_program(project):
    run = sanitized(project, "--ignore", "out-of-bounds-write", write(project, f"{START}{OVERRUN}\nprint('went on')"))
    assert (run.code, run.out, run.err) == (0, "went on\n", "tensorsan: no findings, 1 suppressed\n")


def test_verbose_counts_every_process_also_when_it_dies(project):
    source = f"""{START}import os, subprocess, sys
if not os.fork():
    ctypes.memset(x.ctypes.data, 1, 4)
    os._exit(0)
os.wait()
subprocess.run([sys.executable, "-c", "import ctypes; ctypes.memset(ctypes.create_string_buffer(4), 0, 4)"])
{OVERRUN}"""
    err = sanitized(project, "-v", write(project, source)).err
    assert re.search(r"watched 3 processes, \d+ allocations?, 0 operators, 3 native calls, 0 launches\n", err), err


def test_the_programs_own_regions_hold_under_run(project):
    source = f"""{START}
with tensorsan.disable():
    {OVERRUN}
with tensorsan.enable(ignore=["out-of-bounds-write"]):
    {OVERRUN}
print("went on")
{OVERRUN}
print("too far")"""
    run = sanitized(project, write(project, source))
    assert (run.code, run.out, run.places) == (66, "went on\n", [("out-of-bounds-write", 9)])
    assert run.report["suppressed"] == 1 and "after disable()" in run.unchecked


def test_regions_that_do_not_nest(project):
    source = f"""{START}import asyncio
async def quiet(turns):
    with tensorsan.disable():
        for _ in range(turns): await asyncio.sleep(0)
        {OVERRUN}
async def both(): await asyncio.gather(quiet(1), quiet(3))
asyncio.run(both())
with tensorsan.disable(): tensorsan.enable(ignore=["out-of-bounds-write"])
{OVERRUN}
print("too far")"""
    run = sanitized(project, write(project, source))
    assert (run.code, run.out, run.places) == (66, "", [("out-of-bounds-write", 11)])


def test_enable_reads_the_project_and_passes_it_on_to_children(project):
    write(project, '[tool.tensorsan]\nignore = ["out-of-bounds-write"]\nverbose = true', "pyproject.toml")
    source = f"""import os, subprocess, sys, tensorsan
before = dict(os.environ)
with tensorsan.enable():
    subprocess.run([sys.executable, "-c", {START + OVERRUN!r}], check=True)
print(tensorsan.findings(), os.environ == before)"""
    run = plain(project, write(project, source))
    assert run.out == "[] True\n" and run.err.startswith("tensorsan: watched 2 processes"), run.err


def test_steps_and_fail_on(project):
    write(project, '[tool.tensorsan]\nsteps = "0:1"\nfail-on = "error"', "pyproject.toml")
    source = f"""
        import torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for step in range(4):
            if step in (0, 1): {WARNING}
            if step == 2: {WARNING}
            if step == 3: {WARNING}
            optimizer.step()
    """
    run = sanitized(project, "--steps", "2:3", "-v", write(project, source))
    assert (run.code, run.places) == (0, [("uninitialized-read", 5)])
    assert "outside the steps 2:3" in run.unchecked
    assert run.err.endswith("1 warning; only errors fail\n") and "4 optimizer steps" in run.err


def test_how_steps_are_counted(project):
    source = """
        import copy, torch, tensorsan
        from torch._dynamo.utils import counters
        from torch.optim import SGD
        from tensorsan.watch.control import optimizer_steps

        def made(cls=SGD):
            weight = torch.nn.Parameter(torch.ones(3))
            weight.grad = torch.ones(3)
            return cls([weight])

        class Derived(SGD):
            def step(self): super().step()

        class Twice(torch.optim.Optimizer):
            def __init__(self, parameters):
                self.inner = SGD(parameters)
                super().__init__(parameters, {})
            def step(self): self.inner.step(), self.inner.step()

        def count(name, *steps):
            before = optimizer_steps()
            for step in steps * 3:
                step()
            print(name, optimizer_steps() - max(before, 0))

        def compiled():
            torch._dynamo.reset(), counters.clear()
            optimizer = made()
            count("compiled", torch.compile(lambda: optimizer.step(), backend="eager"))
            return copy.deepcopy([counters["frames"], counters["stats"], counters["graph_break"].total()])

        def scaled(optimizer, scaler, factor):
            optimizer.zero_grad()
            scaler.scale(optimizer.param_groups[0]["params"][0].sum() * factor).backward()
            scaler.step(optimizer), scaler.update()

        older, unwatched = made(), compiled()
        tensorsan.enable(light=True)
        count("older", older.step)
        count("two", made().step, made(torch.optim.Adam).step)
        count("derived", made(Derived).step)
        count("wrapped", made(Twice).step)
        count("fresh", lambda: made().step())
        scheduler = torch.optim.lr_scheduler.StepLR(made(), 1)
        count("scheduled", scheduler.optimizer.step, scheduler.step)
        optimizer, scaler = made(), torch.amp.GradScaler("cpu")
        count("scaled", lambda: scaled(optimizer, scaler, 1), lambda: scaled(optimizer, scaler, float("inf")))
        assert compiled() == unwatched
    """
    run = plain(project, write(project, source))
    names = ["older", "two", "derived", "wrapped", "fresh", "scheduled", "scaled", "compiled"]
    assert (run.code, run.out.splitlines()[1:]) == (0, [f"{name} 3" for name in names]), run.err


def test_pytest(project):
    write(project, '[tool.tensorsan]\nignore = ["use-after-free"]\nfail-on = "note"\npdb = true', "pyproject.toml")
    source = f"""
        import ctypes, numpy, pytest, tensorsan, torch
        def overrun():
            x = numpy.zeros(16, "float32")
            {OVERRUN}
        def train():
            torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()

        def test_ignored(): ctypes.string_at(torch.ones(4).data_ptr(), 4)
        def test_comment():
            x = torch.ones(16)
            ctypes.string_at(x.data_ptr(), 80)  # tensorsan: ignore
        def test_known(): overrun()
        def test_warning(): train(); {WARNING}
        def test_before_its_own_window(): {WARNING}
        def test_raised():
            with pytest.raises(tensorsan.Found), tensorsan.enable(steps="", fail_on="warning"):
                {WARNING}
        def test_that_leaves_it_off(): tensorsan.disable()
        def test_new():
            x = numpy.zeros(16, "float32")
            {OVERRUN}
    """
    test = write(project, source, "test_it.py")
    known = f"""{{"schema": 1, "findings": [{{"kind": "out-of-bounds-write", "severity": "error", "message": "",
        "culprit": {{"file": "/old/test_it.py", "line": 90, "function": "overrun", "source": "{OVERRUN}"}}}}]}}"""
    write(project, known, "known.json")
    options = ["baseline=known.json", "fail-on=error", "steps=1:", "verbose", "no-pdb"]
    run = plain(project, "-m", "pytest", "-q", "--tb=no", *(f"--tensorsan-{each}" for each in options), test)
    assert re.findall(r"FAILED test_it.py::(\w+)", run.out) == ["test_new"], run.out + run.err
    assert re.findall(r"--> test_it.py:(\d+)", run.out) == ["13", "17"]
    assert "watched 1 process" in run.out and "1 error, 2 warnings, 3 suppressed" in run.out


@pytest.mark.parametrize(
    ("region", "inside"),
    [
        ("enable(ignore=['lost-write'])", 1),
        ("enable(ignore=['out-of-bounds-write'])", 0),
        ("disable()", 0),
    ],
)
def test_a_region_below_run_holds_for_a_new_python(project, region, inside):
    small = "import ctypes, numpy\nx = numpy.zeros(3, 'float32')\nctypes.memset(x.ctypes.data, 1, 13)"
    for name in ("inside.py", "after.py"):
        write(project, small, name)
    source = f"""\
        import subprocess, sys, tensorsan
        with tensorsan.{region}:
            subprocess.run([sys.executable, "inside.py"])
        subprocess.run([sys.executable, "after.py"])
    """
    run = sanitized(project, write(project, source))
    blamed = [Path(finding["culprit"]["file"]).name for finding in run.report["findings"]]
    assert blamed == ["inside.py"] * inside + ["after.py"], run.err


def test_a_region_ends_the_light_checks_of_a_new_python(project):
    write(project, f"import torch\n{WARNING}", "child.py")
    source = "import subprocess, sys, tensorsan\nwith tensorsan.enable(): subprocess.run([sys.executable, 'child.py'])"
    run = sanitized(project, "--light", write(project, source))
    assert [finding["kind"] for finding in run.report["findings"]] == ["uninitialized-read"], run.err


def test_a_new_python_that_was_started_unwatched_can_enable(project):
    write(project, f"import tensorsan, torch\ntensorsan.enable()\n{WARNING}", "child.py")
    source = "import subprocess, sys, tensorsan\ntensorsan.disable()\nsubprocess.run([sys.executable, 'child.py'])"
    run = sanitized(project, write(project, source))
    assert [finding["kind"] for finding in run.report["findings"]] == ["uninitialized-read"], run.err
