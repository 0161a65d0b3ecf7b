"""Mistakes and look-alikes. In cases/, `===` starts a case, and a comment names the rule expected on its line."""

import re
from pathlib import Path

import pytest

from tensorsan.lint.files import check_file
from tensorsan.lint.rules import RULES

MARK = re.compile(rf"(?:#|//) ({'|'.join(rule.name for rule in RULES)})$")


def cases():
    for file in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        prelude, *parts = re.split(r"^=== ", file.read_text(), flags=re.M)
        for part in parts:
            title, _, code = part.partition("\n")
            suffix = ".py" if file.stem.startswith("python") else ".cu"
            yield pytest.param(suffix, title, prelude + code, id=f"{file.stem}: {title}")


@pytest.mark.parametrize(("suffix", "title", "code"), list(cases()))
def test_case(tmp_path, suffix, title, code):
    expected = [(at, mark[1]) for at, line in enumerate(code.splitlines(), 1) if (mark := MARK.search(line))]
    assert bool(expected) != title.startswith(("legal", "missed"))
    file = tmp_path / f"case{suffix}"
    file.write_text(code)
    source = check_file(file)
    assert sorted((found.culprit.line, found.rule) for found in source.findings) == expected
    assert not source.unchecked
