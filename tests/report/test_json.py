import dataclasses
import json
import os
from importlib import resources

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_samples import findings, stale_pointer

from tensorsan import finding as model
from tensorsan.finding import Finding, Report, Unchecked
from tensorsan.report.json_format import (
    LARGEST_REPORT,
    Malformed,
    from_data,
    read_report,
    render_json,
    to_data,
)
from tensorsan.report.text import render_finding

SCHEMA = json.loads(resources.files("tensorsan.report").joinpath("report.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_empty_optional_fields_are_left_out():
    assert json.loads(render_json(Report([Finding("lost-write", "warning", "lost", rank=0)]))) == {
        "schema": 1,
        "findings": [{"kind": "lost-write", "severity": "warning", "message": "lost", "count": 1, "rank": 0}],
        "unchecked": [],
    }


@settings(derandomize=True, max_examples=60, deadline=None)
@given(findings)
def test_findings_fit_the_schema_and_come_back_unchanged(finding):
    data = json.loads(render_json(Report([finding], [Unchecked("a", "b")], 1)))
    VALIDATOR.validate(data)
    assert from_data(Finding, data["findings"][0]) == finding


@pytest.mark.parametrize(
    ("name", "cls"),
    [
        ("finding", Finding),
        ("frame", model.Frame),
        ("native", model.NativeFrame),
        ("tensor", model.TensorInfo),
        ("access", model.Access),
        ("step", model.Step),
        ("unchecked", Unchecked),
    ],
)
def test_published_schema_has_every_field(name, cls):
    VALIDATOR.check_schema(SCHEMA)
    assert set(SCHEMA["$defs"][name]["properties"]) == {field.name for field in dataclasses.fields(cls)}


def test_undecodable_file_name_survives(save):
    name = b"/data/caf\xe9.py"
    assert os.fsencode(read_report(save(stale_pointer(os.fsdecode(name)))).findings[0].culprit.file) == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_reports_as_windows_saves_them(project, encoding):
    report = Report([stale_pointer("/café/a.py")])
    text = json.dumps(json.loads(render_json(report)), ensure_ascii=False, indent=1)
    (project / "r.json").write_text(text, encoding=encoding, newline="\r\n")
    assert read_report("r.json") == report


def test_a_report_in_a_code_page_is_refused(project, report_command):
    (project / "r.json").write_text('{"schema": 1,\n"findings": ["café"]}', encoding="cp1252")
    complaint = "tensorsan: r.json is not UTF-8 text (byte 0xe9 on line 2); save it as UTF-8\n"
    assert report_command("r.json") == (2, "", complaint)


def test_whole_numbers_may_have_a_point(project):
    (project / "r.json").write_text(one_finding(count=3.0))
    assert repr(read_report("r.json").findings[0].count) == "3"


def test_fields_and_kinds_of_a_later_release_are_accepted():
    data = {"kind": "new-kind", "severity": "note", "message": "m", "extra": [1]}
    assert from_data(Finding, data) == Finding("new-kind", "note", "m")


def one_finding(**changes):
    return json.dumps({"schema": 1, "findings": [to_data(stale_pointer()) | changes]})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is empty"),
        (one_finding()[:200], "is not valid JSON"),
        ("[" * 200_000, "nested too deeply"),
        ("[]", 'no "schema"'),
        ('{"schema": true, "findings": []}', 'no "schema"'),
        ('{"schema": 2, "findings": []}', "newer schema 2"),
        ('{"schema": 1, "expressions": []}', 'no "findings"'),
        ('{"schema": 1, "findings": {}}', "findings should be an array"),
        ('{"schema": 1, "findings": [{}]}', 'findings[0] has no "kind"'),
        (one_finding(severity="fatal"), "findings[0].severity should be one of error, warning, note"),
        (one_finding(count=0), "findings[0].count should be at least 1"),
        (one_finding(kind="../x"), "findings[0].kind is not the name of a kind"),
        (one_finding(culprit={"file": "a.py", "line": "3"}), "findings[0].culprit.line should be an integer"),
    ],
    ids=range(13),
)
def test_damaged_report_is_named_and_nothing_is_written(project, save, report_command, text, complaint):
    (project / "bad.json").write_text(text)
    code, out, err = report_command(save(), "bad.json", "--json", "merged.json")
    assert (code, out) == (2, "")
    assert err.startswith("tensorsan: bad.json ") and complaint in err
    assert not (project / "merged.json").exists()


def test_oversized_report_is_refused_unread(project, report_command):
    with open("big.json", "wb") as file:
        file.truncate(LARGEST_REPORT + 1)
    assert report_command("big.json") == (2, "", "tensorsan: big.json is larger than the limit of 256 MiB\n")


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["file", "line", "size"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([field.name for field in dataclasses.fields(Finding)]), json_values)
def test_any_value_in_any_field_is_refused_by_name_or_can_be_printed(name, value):
    try:
        finding = from_data(Finding, to_data(stale_pointer()) | {name: value})
    except Malformed as error:
        assert str(error).startswith(name)
    else:
        assert render_finding(finding).startswith("error[")
