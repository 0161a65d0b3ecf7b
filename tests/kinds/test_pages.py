"""The examples in docs/kinds do what their pages say."""

import re
import textwrap
from pathlib import Path

from support.cases import read_cases, run_cases

from tensorsan.kinds import KINDS

PAGES = Path(__file__).parents[2] / "docs/kinds"
# These need libraries or a GPU of their own, and are run by the tests of `doctor` and of CUDA.
ELSEWHERE = {"library-clash", "wrong-torch-build", "missing-gpu-code", "wrong-device", "wrong-stream", "launch-error"}


def as_case(kind):
    faulty, fixed = re.findall(r"```python\n(.*?)```", (PAGES / f"{kind}.md").read_text(), re.DOTALL)[:2]
    body = f"if fixed:\n{textwrap.indent(fixed, '    ')}    return\n{faulty.replace('# reported', '# CULPRIT')}"
    return f"@faulty({kind!r})\ndef {kind.replace('-', '_')}(fixed):\n{textwrap.indent(body, '    ')}"


def test_examples(tmp_path):
    cases = tmp_path / "pages.py"
    examples = [as_case(kind) for kind in KINDS if kind not in ELSEWHERE]
    cases.write_text("\n".join(["import torch\nfrom support.cases import faulty", *examples]))
    outcomes = run_cases(cases)
    for case in read_cases(cases):
        assert outcomes[case.name, True] == (0, []), case.name
        assert [(f.kind, {f.culprit.line}) for f in outcomes[case.name, False][1]] == [(case.kind, case.culprit_lines)]
