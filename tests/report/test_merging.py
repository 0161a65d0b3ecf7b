import io
from dataclasses import replace

from report_samples import stale_pointer

from tensorsan.finding import Finding, Frame, Report, Unchecked
from tensorsan.report.json_format import read_report
from tensorsan.report.output import Output
from tensorsan.suppressions import Suppressions


def test_a_thousand_ranks_print_once(save, report_command):
    unchecked = [Unchecked("cuda reads", "no guards")]
    names = [
        save(replace(stale_pointer(), rank=rank, count=2), name=f"node{rank}.json", unchecked=unchecked)
        for rank in range(1000)
    ]
    code, out, _ = report_command(*names, "--json", "all.json")
    assert code == 66
    assert out.count("error[use-after-free]") == out.count("unchecked:") == 1
    assert "seen: 2,000 times, on ranks 0-999\n" in out
    merged = read_report("all.json")
    assert merged == Report([replace(stale_pointer(), rank=0, count=2000, ranks=list(range(1000)))], unchecked)


def test_order_of_first_occurrence_in_a_folder(save, report_command):
    save(stale_pointer("/late.py"), name="node10.json")
    save(stale_pointer("/early.py"), name="node2.json")
    for source in (".", "*.json"):  # The second call must not read the first one's result.
        report_command(source, "node2.json", "--json", "all.json")
        assert [(f.culprit.file, f.count) for f in read_report("all.json").findings] == [
            ("/early.py", 1),
            ("/late.py", 1),
        ]


def test_notes_alone_exit_0(save, report_command):
    code, out, _ = report_command(save(Finding("library-clash", "note", "harmless")))
    assert code == 0 and out.endswith("tensorsan: 1 note\n")


def test_the_worst_occurrence_speaks_for_all(save, report_command):
    note = Finding("library-clash", "note", "harmless", libraries=["a.so", "b.so"], rank=0)
    names = [
        save(note, name="note.json"),
        save(replace(note, severity="error", message="fatal", rank=1), name="e.json"),
    ]
    for order in (names, names[::-1]):
        code, out, _ = report_command(*order)
        assert code == 66 and out.startswith("error[library-clash]: fatal") and "2 times, on ranks 0-1" in out


def test_skipped_checks_add_up(save, report_command):
    names = [save(name=f"{n}.json", unchecked=[Unchecked("a", "b", n), Unchecked("c", "d")]) for n in (None, 2, 1000)]
    assert report_command(*names)[1].splitlines()[:-1] == ["unchecked: a: b (1,003 times)", "unchecked: c: d"]


def test_missing_reports_are_not_a_clean_result(report_command):
    assert report_command("gone.json") == (2, "", "tensorsan: cannot read gone.json: No such file or directory\n")
    assert report_command(".") == (2, "", "tensorsan: there are no reports in .\n")


def test_findings_shown_on_arrival_are_only_counted_at_the_end():
    shown = Finding("lost-write", "warning", "lost", count=3, culprit=Frame("a.py", 2), ranks=[0, 1])
    stream = io.StringIO()
    assert Output({}, Suppressions()).finish(Report([shown]), stream, {shown.identity}, "it went on") == 66
    assert stream.getvalue().splitlines() == [
        "repeated: lost-write at a.py:2: 3 times, on ranks 0-1",
        "tensorsan: 1 warning; it went on (exit code 66)",
    ]
