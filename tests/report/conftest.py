import pytest

from tensorsan.cli.main import main
from tensorsan.finding import Report
from tensorsan.report.json_format import render_json


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty repository as the working folder."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def save(project):
    def save(*findings, name="saved.json", **fields):
        (project / name).write_text(render_json(Report(list(findings), **fields)))
        return name

    return save


@pytest.fixture
def report_command(capfd):
    """Runs `tensorsan report` in this process, and gives its exit code, standard output and standard error."""
    return lambda *arguments: (main(["report", *arguments]), *capfd.readouterr())
