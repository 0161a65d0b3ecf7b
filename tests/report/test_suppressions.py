import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from report_samples import stale_pointer

from tensorsan.errors import UsageError
from tensorsan.report.json_format import read_report
from tensorsan.suppressions import Suppressions

ENTRY = '[[suppress]]\nkind = "use-after-free"\nreason = "café"\n'
IN_PYPROJECT = ENTRY.replace("[[", "[[tool.tensorsan.")


@pytest.mark.parametrize(
    ("globs", "matches"),
    [
        ('kind = "use-*"', True),
        ('kind = "out-of-bounds-*"', False),
        ('file = "launch.py"', True),
        ('file = "aunch.py"', False),
        ('file = "*/vendor/*"', True),
        ('file = "vendor/"', True),
        ('file = "./vendor/*.py"', True),
        ('file = "./launch.py"', False),
        ('file = "vendor/**/launch.py"', True),
        ('file = "**/vendor/[v2]/launch.py"', False),
        ('file = "[v2]/launch.py"', True),
        ('file = "gridkit.c"', True),
        ('function = "subtract"', True),
        ('function = "launch_*"', True),
        ('function = "launch"', False),
        ('operator = "aten::index_*"', True),
        ('operator = "aten.index_add_"', True),
        ('operator = "aten::index_add"', False),
        ('library = "libgridkit.so"', True),
        ('library = "libtorch*"', False),
        ('rule = "*"', False),
        ('kind = "use-after-free"\nfile = "other.py"', False),
    ],
)
def test_matching(project, globs, matches):
    (project / "s.toml").write_text(f"[[suppress]]\n{globs}")
    finding = replace(stale_pointer(f"{project}/vendor/[v2]/launch.py"), operator="aten::index_add_")
    assert Suppressions.load(["s.toml"]).matches(finding) == matches


@pytest.mark.parametrize("glob", ["vendor/*", "vendor/", "**/vendor/**", "*/vendor/*", "*vendor*"])
@pytest.mark.parametrize("root", ["vendor/app", "link"])
def test_folders_above_the_project_do_not_match(project, glob, root):
    os.makedirs("vendor/app")
    os.symlink("vendor/app", "link")
    (project / root / "s.toml").write_text(f'[[suppress]]\nfile = "{glob}"')
    suppressions = Suppressions.load([f"{root}/s.toml"])
    assert not suppressions.matches(stale_pointer(f"{project}/vendor/app/a.py"))
    assert suppressions.matches(stale_pointer(f"{project}/vendor/app/vendor/a.py"))
    assert suppressions.matches(stale_pointer("/site-packages/vendor/a.py"))


def test_globs_that_leave_the_project(project):
    os.mkdir("[app]")
    (project / "[app]/s.toml").write_text(
        f'[[suppress]]\nfile = "../lib/"\n[[suppress]]\nfile = "{project}/x/*"\n[[suppress]]\nfile = "./*.py"'
    )
    matches = Suppressions.load(["[app]/s.toml"]).matches
    names = ["lib/a.py", "x/a.py", "[app]/a.py", "other/a.py"]
    assert [matches(stale_pointer(f"{project}/{name}")) for name in names] == [True, True, True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_dropped_but_counted(project, save, report_command, encoding):
    (project / "s.toml").write_text(ENTRY, encoding=encoding, newline="\r\n")
    result = report_command(save(stale_pointer()), "--suppress", "s.toml", "--json", "out.json")
    assert result == (0, "tensorsan: no findings, 1 suppressed\n", "")
    assert (read_report("out.json").findings, read_report("out.json").suppressed) == ([], 1)


@pytest.mark.parametrize(("name", "options"), [("s.toml", ["--suppress", "s.toml"]), ("pyproject.toml", [])])
@pytest.mark.parametrize(("encoding", "where"), [("utf-16", "0xff on line 1"), ("cp1252", "0xe9 on line 3")])
def test_other_encodings_are_refused(project, save, report_command, name, options, encoding, where):
    (project / name).write_text(IN_PYPROJECT, encoding=encoding)
    code, _, err = report_command(save(), *options)
    assert code == 2 and err.endswith(f"{name} is not UTF-8 text (byte {where}); save it as UTF-8\n")


def test_unused_suppression_is_noted(project, save, report_command):
    (project / "s.toml").write_text(ENTRY + '[[suppress]]\nfile = "gone.py"\n[[suppress]]\nfile = "launch.py"')
    assert report_command(save(stale_pointer()), "--suppress", "s.toml")[1].splitlines()[:-1] == [
        'note: suppression 2 of s.toml (file = "gone.py") matched nothing'
    ]


def test_suppressed_finding_does_not_hide_another_on_its_line(project, save, report_command):
    (project / "s.toml").write_text('[[suppress]]\noperator = "old::*"')
    saved = save(replace(stale_pointer(), operator="old::op"), replace(stale_pointer(), operator="new::op"))
    code, out, _ = report_command(saved, "--suppress", "s.toml")
    assert code == 66 and "new::op" in out and out.endswith("1 error, 1 suppressed\n")


def test_pyproject_is_found_from_below_but_not_beyond_the_repository(project):
    (project / "pyproject.toml").write_text(IN_PYPROJECT, encoding="utf-8-sig")
    os.makedirs("package/tests")
    (project / "package/pyproject.toml").write_text("[broken, and not about us")
    assert Suppressions.load(folder="package/tests").matches(stale_pointer())
    assert len(Suppressions.load(["pyproject.toml"]).entries) == 1
    os.mkdir("package/.git")
    assert not Suppressions.load(folder="package/tests").matches(stale_pointer())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[[suppress]]\nknd = "lost-write"', "suppression 1: unknown key 'knd'; did you mean 'kind'?"),
        ('[[suppress]]\nkind = "use_after_free"', "unknown kind 'use_after_free'; did you mean 'use-after-free'?"),
        ('[[suppress]]\nkind = "zzz*"', "choose from out-of-bounds-write"),
        ('[[supress]]\nkind = "lost-write"', "did you mean 'suppress'?"),
        ('[[tool.tensorsan.suppressions]]\nkind = "lost-write"', "did you mean 'suppress'?"),
        ('[suppress]\nkind = "lost-write"', "double brackets"),
        ('kind = "lost-write"', "belongs in a [[suppress]] table"),
        ('[[suppress]]\nreason = "all"', "would hide every finding"),
        ("[[suppress]]\nfile = 3", "'file' should be a string"),
        ("[[suppress]]\nfile = a.py", "line 2"),
        ('[[suppress]]\nkind =\u00a0"lost-write"', "kind =\\xa0"),
        ("a = " + "[" * 100_000, "nested"),
        ("#" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=range(13),
)
def test_mistakes(project, save, report_command, text, complaint):
    (project / "s.toml").write_text(text)
    code, _, err = report_command(save(), "--suppress", "s.toml")
    assert code == 2 and err.startswith("tensorsan: s.toml") and complaint in err


LINES = ["[[suppress]]", "[suppress]", "[tool]", "tool = 1", "tensorsan = []", "suppress = [1]", 'file = "[*"', "x"]


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(lines=st.lists(st.sampled_from(LINES), max_size=4))
def test_any_document_is_refused_by_name_or_usable(project, lines):
    (project / "s.toml").write_text("\n".join(lines))
    try:
        suppressions = Suppressions.load(["s.toml"])
    except UsageError as error:
        assert str(error).startswith("s.toml")
    else:
        assert not suppressions.matches(stale_pointer())


def test_a_working_folder_that_was_removed(project):
    (project / "s.toml").write_text('[[suppress]]\nfile = "<string>"\n[[suppress]]\nfile = "./a.py"')
    suppressions = Suppressions.load(["s.toml"])
    os.chdir(".git")
    os.rmdir(project / ".git")
    assert [suppressions.matches(stale_pointer(name)) for name in ("<string>", "<stdin>")] == [True, False]
