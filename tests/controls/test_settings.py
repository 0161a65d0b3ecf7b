"""Options on the command line and in pyproject.toml."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import write

from tensorsan.cli.main import build_parser
from tensorsan.errors import UsageError
from tensorsan.options import USER_OPTIONS, OnError, Options, step_window
from tensorsan.suppressions import choices

LOST = "import torch\nx = torch.ones(3)\nx.clamp(0, 1)\n"


def chosen(*words):
    args = build_parser().parse_args(["run", *words, "program.py"])
    return choices.override(choices.from_project(), vars(args), lambda option: option.flag)


@pytest.mark.parametrize("option", USER_OPTIONS.values(), ids=USER_OPTIONS)
def test_each_option_is_a_flag_and_a_key(project, option):
    text = {"steps": "1:2", "ignore": "lost-write", "baseline": f"{project}/b.json", "fail_on": "note"}.get(option.name)
    write(project, f"[tool.tensorsan]\n{option.flag} = {text!r}".replace("None", "true"), "pyproject.toml")
    from_file = chosen()
    assert vars(from_file) == {option.field: text or option.value}
    if not text:
        assert vars(chosen(f"--no-{option.flag}")) == {}
    (project / "pyproject.toml").unlink()
    assert vars(chosen(*from_file.flags())) == vars(from_file)


@pytest.mark.parametrize(
    ("table", "words", "expected"),
    [
        ('steps = "1:2"\nnan = true', ["--steps", "3:"], {"steps": "3:", "nan": True}),
        ('steps = "1:2"', ["--steps="], {}),
        ("steps = [1, 2]\nnan = true", ["--light"], {"light": True}),
        ("light = true", ["--nan"], {"nan": True}),
        ('fail_on = "error"', ["--fail-on", "warning"], {}),
        ('baseline = "b.json"', ["--baseline="], {}),
        ('ignore = ["lost-write"]', ["--ignore", "wild-access"], {"ignore": "lost-write,wild-access"}),
        ("keep-going = true", ["-v"], {"on_error": OnError.GO_ON, "verbose": True}),
    ],
)
def test_the_command_line_wins(project, table, words, expected):
    write(project, f"[tool.tensorsan]\n{table}", "pyproject.toml")
    assert vars(chosen(*words)) == expected


def test_a_baseline_in_the_file_lies_beside_it(project, monkeypatch):
    write(project, '[tool.tensorsan]\nbaseline = "ci/b.json"', "pyproject.toml")
    monkeypatch.chdir(write(project, "", "below/x.py").parent)
    assert chosen().baseline == f"{project}/ci/b.json"


@pytest.mark.parametrize(
    ("table", "words", "complaint"),
    [
        ("", ["--ignore", "lost_write"], "--ignore: unknown kind 'lost_write'; did you mean 'lost-write'?"),
        ("", ["--fail-on", "errors"], "--fail-on: unknown severity 'errors'; did you mean 'error'?"),
        ("", ["--steps", "5"], "--steps should be two numbers of steps, as in 100:105"),
        ("", ["--steps", "5:5"], "5:5 has no step in it; 5:6 has one"),
        ("", ["--steps", "1:2", "--light"], "leave out 'light'"),
        ("", ["--light", "--nan"], "--nan needs more than the light checks"),
        ("light = true\nleaks = true", [], "pyproject.toml: leaks needs more than the light checks"),
        ("", ["--baseline", "gone.json"], "there is no baseline gone.json; to make a new baseline"),
        ("", ["--baseline", "program.py"], "program.py is not valid JSON"),
        ('nan = "yes"', [], "pyproject.toml: nan should be true or false, not 'yes'"),
        ("ignore = 3", [], "pyproject.toml: ignore should be a list of kinds"),
        ("baseline = true", [], "pyproject.toml: baseline should be a string"),
        ("failon = 1", [], "unknown key 'failon'; did you mean 'fail-on'?"),
    ],
)
def test_mistakes_are_named_before_the_program_starts(project, command, table, words, complaint):
    write(project, f"[tool.tensorsan]\n{table}", "pyproject.toml")
    code, text = command("run", *words, write(project, "print('started')").name)
    assert code == 2 and complaint in text and "started" not in text


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("019:-, ²*\0", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(name=st.sampled_from(sorted(USER_OPTIONS)), value=VALUES)
def test_any_value_is_refused_by_name_or_usable(name, value):
    try:
        options = choices.override(Options(), {name: value}, lambda option: option.name)
    except UsageError as error:
        assert str(error).startswith(name)
    else:
        assert type(getattr(options, USER_OPTIONS[name].field)) is type(USER_OPTIONS[name].default)
        assert not options.steps or 0 <= step_window(options.steps)[0] < step_window(options.steps)[1]


@pytest.mark.parametrize(
    ("words", "code", "ending"),
    [
        ([], 66, "1 warning; checked 1 file (exit code 66)"),
        (["--ignore", "lost-write"], 0, "no findings, 1 suppressed; checked 1 file"),
        (["--ignore", "discarded-result"], 0, "no findings, 1 suppressed; checked 1 file"),
        (["--ignore", "out-of-bounds-*"], 66, "1 warning; checked 1 file (exit code 66)"),
        (["--fail-on", "error"], 0, "1 warning; checked 1 file; only errors fail"),
    ],
)
def test_lint_and_report_take_them(project, command, words, code, ending):
    write(project, LOST)
    result = command("lint", "program.py", *words)
    assert result[0] == code and result[1].endswith(f"tensorsan: {ending}\n") and "matched nothing" not in result[1]
    command("lint", "program.py", "--json", "saved.json")
    assert command("report", "saved.json", *words)[0] == code


def test_a_note_that_fails_says_so(project, command):
    write(project, '{"schema": 1, "findings": [{"kind": "lost-write", "severity": "note", "message": ""}]}', "r.json")
    code, text = command("report", "r.json", "--fail-on", "note")
    assert code == 66 and text.endswith("1 note; notes fail too (exit code 66)\n")


def test_doctor_takes_them():
    args = build_parser().parse_args(["doctor", "--ignore", "library-clash", "--fail-on", "note", "--baseline", "b"])
    assert (args.ignore, args.fail_on, args.baseline) == (["library-clash"], "note", "b")
