"""Scripts that an earlier version wrote still have their findings."""

from pathlib import Path

import pytest
from support import programs


@pytest.mark.parametrize("script", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.stem)
def test_a_script_that_ends_without_a_read_out(tmp_path, script):
    source = script.read_text()
    run = programs.sanitized(tmp_path, programs.write(tmp_path, source))
    assert (run.code, run.places) == (66, [("uninitialized-read", source.count("\n"))]), run.err
