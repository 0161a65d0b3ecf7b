"""The examples on the pages of the CUDA kinds."""

import re

from cuda_harness import HERE, run_each

KINDS = ("wrong-device", "wrong-stream", "launch-error")


def test_each_faulty_example_is_named_and_each_fixed_one_is_clean(tmp_path):
    jobs = {}
    for kind in KINDS:
        page = (HERE.parents[1] / "docs" / "kinds" / f"{kind}.md").read_text()
        for variant, code in re.findall(r"## (Faulty|Fixed)\n\n```python\n(.*?)```", page, re.DOTALL):
            jobs[kind, variant] = [tmp_path / f"{kind}-{variant}.py"]
            jobs[kind, variant][0].write_text(code)
    outcomes = run_each(jobs, ["--keep-going"])
    for kind in KINDS:
        assert [finding["kind"] for finding in outcomes[kind, "Faulty"].findings] == [kind]
        assert (outcomes[kind, "Fixed"].code, outcomes[kind, "Fixed"].findings) == (0, [])
