import pytest

PROGRAM = """
    import ctypes, numpy, sys
    def accepted():
        x = numpy.zeros(16, "float32")
        ctypes.memset(x.ctypes.data, 1, 4096)
    def new():
        x = numpy.zeros(16, "float32")
        ctypes.memset(x.ctypes.data, 1, 4096)
    for name in sys.argv[1:]:
        globals()[name]()
        print(name)
    sys.exit(3)
"""
SUPPRESSION = '[[tool.tensorsan.suppress]]\nkind = "out-of-bounds-*"\nfunction = "accepted"'


@pytest.mark.parametrize("mode", [[], ["--light"], ["--keep-going"]])
def test_suppressed_error_does_not_stop_the_program(installed, mode):
    installed.write("program.py", PROGRAM)
    installed.write("pyproject.toml", SUPPRESSION)
    done = installed.run("tensorsan", "run", *mode, "program.py", "accepted", "accepted")
    assert (done.returncode, done.stdout) == (3, "accepted\naccepted\n")
    assert done.stderr.endswith("tensorsan: no findings, 1 suppressed\n") and "error[" not in done.stderr


def test_other_errors_still_stop_it(installed):
    installed.write("program.py", PROGRAM)
    installed.write("s.toml", SUPPRESSION)
    options = ["--suppress", "s.toml", "--json", "report.json", "--sarif", "r.sarif", "--html", "r.html"]
    done = installed.run("tensorsan", "run", *options, "program.py", "accepted", "new", "accepted")
    assert (done.returncode, done.stdout) == (66, "accepted\n")
    assert installed.places() == [("out-of-bounds-write", 7)]
    [result] = installed.report("r.sarif")["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "program.py"
    assert "1 error, 1 suppressed" in (installed.folder / "r.html").read_text()


def test_error_that_cannot_be_survived_says_why_the_program_ended(installed):
    installed.write("program.py", "import ctypes\nctypes.string_at(8, 1)")
    installed.write("s.toml", '[[suppress]]\nkind = "wild-access"')
    done = installed.run("tensorsan", "run", "--suppress", "s.toml", "program.py")
    assert done.returncode == 66
    assert done.stderr.endswith("1 suppressed; the program could not go on after a suppressed error\n")


def test_bad_suppression_stops_the_run_before_it_starts(installed):
    installed.write("program.py", "print('started')")
    installed.write("s.toml", '[[suppress]]\nkind = "wild-acess"')
    done = installed.run("tensorsan", "run", "--suppress", "s.toml", "program.py")
    assert (done.returncode, done.stdout) == (2, "") and "did you mean 'wild-access'?" in done.stderr


def test_lint(installed):
    installed.write("program.py", "import torch\nx = torch.ones(3)\nx.clamp(0, 1)\n")
    assert installed.run("tensorsan", "lint", "program.py").returncode == 66
    installed.write("pyproject.toml", '[[tool.tensorsan.suppress]]\nrule = "discarded-result"')
    assert "1 suppressed" in installed.check("tensorsan", "lint", "program.py")
