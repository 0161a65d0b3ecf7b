import json
from types import SimpleNamespace

import pytest
from doctor.builders import CUB, HIDE, build

from tensorsan.cli.main import main
from tensorsan.libraries import gpus


@pytest.fixture
def doctor(capsys, tmp_path_factory, monkeypatch):
    """Runs the command in this process, as on a machine without a GPU."""
    monkeypatch.setattr(gpus, "present", list)

    def run(*arguments):
        file = tmp_path_factory.mktemp("report") / "report.json"
        code = main(["doctor", *map(str, arguments), "--json", str(file)])
        printed = capsys.readouterr()
        report = json.loads(file.read_text()) if code != 2 else {"findings": [], "unchecked": []}
        return SimpleNamespace(
            code=code,
            text=printed.out + printed.err,
            findings=report["findings"],
            verdicts=[(finding["severity"], finding["kind"]) for finding in report["findings"]],
            unchecked={entry["what"]: entry["why"] for entry in report["unchecked"]},
        )

    return run


@pytest.fixture(scope="session")
def cub(tmp_path_factory):
    """One source, built so that it shares its static whole, or only the guard."""
    folder = tmp_path_factory.mktemp("cub")
    return SimpleNamespace(whole=build(folder / "libwhole.so", CUB), split=build(folder / "libsplit.so", CUB, HIDE))
