"""The examples on the page of `reference-mismatch` do what it says."""

import re

import pytest
from support.pages import PAGES

import tensorsan


def test_the_faulty_example_fails_and_the_fixed_one_passes():
    faulty, fixed = re.findall(r"```python\n(.*?)```", (PAGES / "reference-mismatch.md").read_text(), re.DOTALL)
    with pytest.raises(tensorsan.Found) as raised:
        exec(faulty, {})
    assert {finding.kind for finding in raised.value.findings} == {"reference-mismatch"}
    exec(fixed, {})
