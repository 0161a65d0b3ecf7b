"""The arena, the layout arithmetic and the parser of signatures against simple models."""

import pytest

CORE = {
    "arena": ["memory/*.c", "base/pages.c", "base/process.c"],
    "signature": ["intercept/direct/signature.c", "intercept/direct/registers.c", "base/pages.c", "base/process.c"],
    "survey": ["base/view.c", "base/survey.c"],
    "view": ["base/view.c", "base/pattern.c"],
}

pytestmark = pytest.mark.xdist_group("native")


@pytest.mark.parametrize(
    ("model", "sanitizer"),
    [("arena", "asan"), ("arena", "tsan"), ("view", "asan"), ("survey", "asan"), ("signature", "asan")],
)
def test_against_a_model(request, model, sanitizer):
    build = request.getfixturevalue(sanitizer)
    done = build.run(build.link(model, [f"{model}_model.c"], CORE[model]))
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr
