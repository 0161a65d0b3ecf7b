"""Files that a release wrote or read must open whole in every later one, so those in released/ are never edited."""

import json
from pathlib import Path

from tensorsan.cli.main import main

RELEASED = Path(__file__).with_name("released")


def converted(folder, *options):
    code = main(["report", str(RELEASED / "schema-1.json"), "--json", str(folder / "out.json"), *options])
    return code, json.loads((folder / "out.json").read_text())


def test_a_report_loses_nothing(tmp_path):
    assert converted(tmp_path) == (66, json.loads((RELEASED / "schema-1.json").read_text()))


def test_each_key_of_a_suppression_still_matches(tmp_path):
    code, report = converted(tmp_path, "--suppress", str(RELEASED / "suppressions-1.toml"))
    assert (code, [finding["kind"] for finding in report["findings"]]) == (0, ["library-clash"])
