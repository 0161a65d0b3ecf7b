import json
import os
import platform
import shutil
import stat
import subprocess
import sys

import pytest
from report_samples import stale_pointer

from tensorsan.errors import UsageError
from tensorsan.report.files import Destination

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
        ("train.py", "is no report"),
        ("r-{hostname}.json", "unknown placeholder {hostname}"),
    ],
)
def test_unwritable_names_are_refused_up_front(project, name, complaint):
    (project / "train.py").write_text("precious")
    with pytest.raises(UsageError, match=complaint):
        Destination(name)
    assert sorted(os.listdir()) == [".git", "train.py"]


def test_one_file_cannot_take_two_formats(save, report_command):
    code, _, err = report_command(save(), "--json", "out", "--html", "./out")
    assert code == 2 and "two reports" in err


def test_replacing_is_atomic_and_keeps_link_and_mode(project):
    target = project / "old.json"
    target.write_text("old")
    target.chmod(0o640)
    os.symlink(target, "link.json")
    with target.open() as reader:
        Destination("link.json").write("new")
        assert reader.read() == "old"
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert os.path.islink("link.json")
    assert sorted(os.listdir()) == [".git", "link.json", "old.json"]


def test_program_may_change_folder_and_clear_the_output_folder(project):
    os.mkdir("out")
    destination = Destination("out/r.json")
    shutil.rmtree("out")
    os.chdir(".git")
    destination.write("text")
    assert (project / "out/r.json").read_text() == "text"


def test_fifo_stays_a_fifo():
    os.mkfifo("pipe")
    destination = Destination("pipe")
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
    for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UsageError, match="SLURM_PROCID"):
        Destination("{rank}.json")
    monkeypatch.setenv("SLURM_PROCID", "12")
    Destination("{host}-{pid}-{rank}.json").write("")
    assert os.path.isfile(f"{platform.node()}-{os.getpid()}-12.json")
