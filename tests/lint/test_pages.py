import re
from pathlib import Path

import pytest

from tensorsan.lint.files import check_file
from tensorsan.lint.rules import Rule

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("rule", Rule, ids=lambda rule: rule.title)
def test_each_rule_has_a_page_whose_examples_hold(tmp_path, rule):
    assert f"[`{rule.title}`](lint/{rule.title}.md) | `{rule.kind}`" in (DOCS / "lint.md").read_text()
    examples = re.findall(
        r"(Wrong|Right):\n\n```(\w+)\n(.*?)```", (DOCS / "lint" / f"{rule.title}.md").read_text(), re.S
    )
    assert {verdict for verdict, _, _ in examples} == {"Wrong", "Right"}
    for verdict, language, code in examples:
        file = tmp_path / ("a.py" if language == "python" else "a.cu")
        file.write_text(f"import torch\n{code}" if language == "python" else code)
        assert [found.rule for found in check_file(file).findings] == [rule.title] * (verdict == "Wrong"), code
