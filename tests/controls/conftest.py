import pytest

from tensorsan.cli.main import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty repository as the working folder."""
    folder = tmp_path / "project"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))  # The debugger reads ~/.pdbrc.
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    return folder


@pytest.fixture
def command(capfd):
    """Runs a command in this process, and gives its exit code and all that it has printed."""
    return lambda *words: (main(list(words)), "".join(capfd.readouterr()))
