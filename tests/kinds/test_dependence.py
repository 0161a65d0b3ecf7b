"""The rules that follow unwritten memory through operators, against what the operators really do."""

import json
from pathlib import Path

from support.programs import sanitized


def test_no_element_is_called_bad_unless_it_depends_on_unwritten_memory(tmp_path):
    run = sanitized(tmp_path, Path(__file__).with_name("dependence_trials.py"), 0, 600)
    verdicts = json.loads(run.out)
    assert "flagged sound" not in verdicts, run.err
    assert verdicts["flagged dependent"] > 2 * verdicts["passed dependent"]
    assert verdicts["passed sound"] > 1000
    assert run.places == []
