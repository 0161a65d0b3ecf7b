import json
import os
import platform
import shutil
import stat
import subprocess
import sys

import pytest
from report_samples import stale_pointer

from tensorsan.cli.main import main
from tensorsan.errors import UsageError
from tensorsan.report.destination import Destination

REPORT = [sys.executable, "-m", "tensorsan", "report"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("missing/r.json", "No such file"),
        (".git", "it is a folder"),
        ("new/", "it is a folder"),
        ("", "empty name"),
        ("x" * 300, "too long"),
        ("/dev/fd/987", "Bad file descriptor"),
        ("train.py", "is not a JSON report from tensorsan"),
        ("r-{hostname}.json", "unknown placeholder {hostname}"),
    ],
)
def test_unwritable_names_are_refused_up_front(project, name, complaint):
    (project / "train.py").write_text("precious")
    with pytest.raises(UsageError, match=complaint):
        Destination(name, "json")
    assert sorted(os.listdir()) == [".git", "train.py"]


def test_one_file_cannot_take_two_formats(save, report_command):
    code, _, err = report_command(save(), "--json", "out", "--html", "./out")
    assert code == 2 and "two reports" in err


def test_replacing_is_atomic_and_keeps_link_and_mode(project):
    target = project / "old.json"
    target.write_text(old := '{"schema": 1, "findings": [], "unchecked": []}')
    target.chmod(0o640)
    os.symlink(target, "link.json")
    with target.open() as reader:
        Destination("link.json", "json").write("new")
        assert reader.read() == old
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert os.path.islink("link.json")
    assert sorted(os.listdir()) == [".git", "link.json", "old.json"]


def test_program_may_change_folder_and_clear_the_output_folder(project):
    os.mkdir("out")
    destination = Destination("out/r.json", "json")
    shutil.rmtree("out")
    os.chdir(".git")
    destination.write("text")
    assert (project / "out/r.json").read_text() == "text"


def test_fifo_stays_a_fifo():
    os.mkfifo("pipe")
    destination = Destination("pipe", "json")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        destination.write("text")
        assert reader.read() == "text"
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_report_on_standard_output_is_appended_and_alone(project, save, name):
    log = project / "log"
    log.write_text("earlier\n")
    with log.open("a") as stdout:
        done = subprocess.run([*REPORT, save(stale_pointer()), "--json", name], stdout=stdout, stderr=subprocess.PIPE)
    earlier, text = log.read_text().split("\n", 1)
    assert (earlier, json.loads(text)["findings"][0]["kind"]) == ("earlier", "use-after-free")
    assert done.stderr.endswith(b"tensorsan: 1 error\n")


def test_full_disk_loses_neither_the_text_nor_the_other_files(project, save, report_command):
    code, out, err = report_command(save(stale_pointer()), "--json", "/dev/full", "--sarif", "r.sarif")
    assert (code, err) == (2, "tensorsan: cannot write /dev/full: No space left on device\n")
    assert "use-after-free" in out and "use-after-free" in (project / "r.sarif").read_text()


def test_reader_that_left_changes_no_exit_code(save):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as stdout:
        done = subprocess.run([*REPORT, save(stale_pointer())], stdout=stdout, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (66, b"")


def test_ascii_terminal(save):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*REPORT, save(stale_pointer("/名.py"))], capture_output=True, env=environment)
    assert done.returncode == 66 and b"/\\u540d.py:27" in done.stdout


def test_placeholders(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("RANK", "PROCID"))]:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UsageError, match="SLURM_PROCID"):
        Destination("{rank}.json", "json")
    monkeypatch.setenv("SLURM_PROCID", "12")
    Destination("{host}-{pid}-{rank}.json", "json").write("")
    assert os.path.isfile(f"{platform.node()}-{os.getpid()}-12.json")


FOREIGN = [
    b'{"lr": 0.1}',
    b'{"schema": 1, "findings": "none"}',
    b'{"schema": 1, "expressions": [], "comparisons": []}',
    b'{"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "CodeQL"}}}]}',
    b'{"runs": [1]}',
    b"<html><title>tensorsan: my notes</title></html>",
    b"PK\x03\x04\xff\xfe",
    b"{" + b'"a":{' * 100_000,
    b"\n",
]


@pytest.mark.parametrize("option", ["--json", "--sarif", "--html"])
def test_an_output_replaces_only_its_own_kind(project, save, report_command, option):
    saved, target = save(stale_pointer()), project / "target"
    report_command(saved, "--json", "as-json", "--sarif", "as-sarif", "--html", "as-html")
    own = {f"--{name}": (project / f"as-{name}").read_bytes() for name in ("json", "sarif", "html")}
    for content in [*FOREIGN, *own.values(), b""]:
        target.write_bytes(content)
        code, out, err = report_command(save(), option, "target")
        if content in (own[option], b""):
            assert (code, err) == (0, "") and target.read_bytes() != content
        else:
            assert (code, out, target.read_bytes()) == (2, "", content) and "will not write to target: it exists" in err


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "words",
    [
        "report input --json OUT",
        "report saved.json --suppress input --json OUT",
        "report saved.json --json OUT --html input",
        "lint --json OUT input",
        "doctor --json OUT input",
        "run --json OUT input",
        "run --json OUT program.py --baseline=input",
        "run --json OUT -m json.tool input",
    ],
)
def test_an_output_never_replaces_an_input(project, save, capfd, words, link):
    save()
    (project / "program.py").write_text("print('started')")
    (project / "input").write_text("" if "--html" in words or "--suppress" in words else (project / save()).read_text())
    before = (project / "input").read_text()
    if link:
        link("input", "link")
    assert main(words.replace("OUT", "link" if link else "input").split()) == 2
    out, err = capfd.readouterr()
    assert (out, (project / "input").read_text()) == ("", before)
    assert "also an input" in err or "two reports" in err


@pytest.mark.parametrize(
    "words",
    [
        "--html a.json b.json",
        "--json a.json b.json",
        ". --json a.json",
        "*.json --json b.json",
        "--sarif a.json b.json",
    ],
)
def test_a_forgotten_name_costs_no_report(project, save, report_command, words):
    names = [save(stale_pointer(), name="a.json"), save(name="b.json")]
    before = [(project / name).read_text() for name in names]
    assert report_command(*words.split())[:2] == (2, "")
    assert [(project / name).read_text() for name in names] == before


@pytest.mark.parametrize("words", ["--json all.json b.json", ". --json all.json", "b.json --json all.json"])
def test_a_merge_can_be_run_again(project, save, report_command, words):
    save(stale_pointer(), name="b.json")
    for _ in range(3):
        assert report_command(*words.split())[0] == 66
        assert json.loads((project / "all.json").read_text())["findings"][0]["count"] == 1


def test_an_empty_source_file_is_kept(project):
    (project / "__init__.py").touch()
    with pytest.raises(UsageError, match="it exists"):
        Destination("__init__.py", "json")


@pytest.mark.parametrize("has_older", [False, True])
def test_what_is_written_meanwhile_is_kept(project, save, capfd, has_older):
    """By the program, or by another rank that was given the same name."""
    if has_older:
        save(name="r.json")
    ranks = [Destination("r.json", "json") for _ in range(3)]
    for number, destination in enumerate(ranks):
        destination.write(str(number))
    assert sorted(path.read_text() for path in project.glob("r*.json")) == ["0", "1", "2"]
    assert f"the report is in r.{platform.node()}-{os.getpid()}.json\n" in capfd.readouterr().err


def test_a_format_that_fails_costs_no_other(project, save, report_command, monkeypatch):
    monkeypatch.setattr("tensorsan.report.sarif_format._rule", None)
    code, out, err = report_command(save(stale_pointer()), "--sarif", "r.sarif", "--html", "r.html")
    assert code == 2 and "cannot write r.sarif" in err
    assert "use-after-free" in out and "use-after-free" in (project / "r.html").read_text()
