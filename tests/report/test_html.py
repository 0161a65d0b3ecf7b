import html
import html.parser
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_samples import findings, stale_pointer, tensors

from tensorsan.finding import Access, Finding, Frame, Report, Step, TensorInfo, Unchecked
from tensorsan.report.html_format import render_html

HOSTILE = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>"
TAGS = """html head meta title style body h1 h2 h3 nav article section footer p pre span mark b code div
dl dt dd ol ul li a figure figcaption svg rect text main form label select option button table caption tr th td"""

# A page of the test's own, which looks into the report: the report forbids scripts, and the sandbox does too.
PROBE = """<iframe src="report.html" width="400" sandbox="allow-same-origin" onload="look(this.contentWindow)"></iframe>
<pre></pre><script>
function look(view) {
  const page = view.document, all = query => [...page.querySelectorAll(query)];
  const box = query => page.querySelector(query).getBoundingClientRect();
  const style = view.getComputedStyle(page.body);
  const visible = query => all(query).filter(each => each.getClientRects().length);
  const shown = () => [visible("article").map(each => +each.id.slice(8)), visible("nav li").map(each => each.value)];
  const choose = (filter, value) => { page.getElementById(filter).value = value; return shown(); };
  const reset = () => { page.querySelector("button").click(); return shown(); };
  document.querySelector("pre").textContent = JSON.stringify({
    marks: all(".story mark").map(mark => mark.textContent), text: page.body.innerText,
    foreign: all("script, img, link, [src]").length, access: box("rect.access"), storage: box("rect.storage"),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.color, style.backgroundColor].map(colour => +colour.match(/\\d+/)[0]),
    cells: all("#finding-2 table").map(table => [...table.querySelectorAll("td")].map(cell =>
      [cell.textContent, view.getComputedStyle(cell).backgroundColor, cell.getBoundingClientRect().left])),
    filters: visible("select").map(select => [...select.options].map(option => option.value)),
    filtered: [shown(), choose("kind", "strides-ignored"), choose("rank", "10"), choose("file", "kernels.py"), reset(),
      choose("file", "kernels.py"), choose("file", all("#file option")[1].value), reset(), choose("rank", "2")],
    restyled: (page.body.setAttribute("style", "display: none"), style.display),
  });
}</script>"""


def layout_fault(line, **fields):
    column = TensorInfo("float32", 4, (4,), (3,), 0, 48, name=HOSTILE)
    views = {"tensor": column, "touched": replace(column, strides=(1,))}
    return Finding("strides-ignored", "warning", "m", culprit=Frame("train.py", line), **views, **fields)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(findings, st.none() | tensors)
def test_no_field_can_add_markup_or_controls(finding, touched):
    finding = replace(finding, touched=touched)
    seen = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: seen.append(tag)
    page = render_html(Report([finding, finding], [Unchecked(HOSTILE, HOSTILE)]))
    parser.feed(page)
    assert set(seen) <= set(TAGS.split())
    assert seen.count("a") == seen.count("article") == 2
    assert page.replace("\n", "").isprintable()
    assert not re.search(r"https?:|url\(|@import", page)


def in_chromium(project, dark=False):
    """What the probe sees in report.html."""
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("needs Chromium")
    (project / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += f" --blink-settings=preferredColorScheme={int(not dark)}" + " --force-dark-mode" * dark
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={project}/profile", (project / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("dark", [False, True])
def test_in_chromium(project, save, report_command, dark):
    finding = stale_pointer(f"/{HOSTILE}.py")
    finding = replace(finding, access=Access("past the end", 96, 4), culprit=replace(finding.culprit, source=HOSTILE))
    kernel = Step("kernel", Frame("kernels.py", 12, "gather", source="tl.load(p + i)"), "this load has no mask")
    others = (
        layout_fault(1, rank=2, story=[kernel], module="layers.2", step=105),
        layout_fault(2, rank=2, ranks=[2, 10]),
    )
    report_command(save(finding, *others, unchecked=[Unchecked("cuda reads", "no guards")]), "--html", "report.html")
    seen = in_chromium(project, dark)

    assert seen["marks"] == ["item.contiguous()", "item.data_ptr()", "item", HOSTILE[4:42]]
    assert f"27{HOSTILE}" in seen["text"] and "cuda reads: no guards" in seen["text"]
    assert seen["foreign"] == seen["overflow"] == 0
    assert seen["access"]["width"] > 0 and seen["access"]["left"] == pytest.approx(seen["storage"]["right"], abs=1)
    text, background = seen["colours"]
    assert (text - background if dark else background - text) > 180
    assert seen["restyled"] == "block"  # The policy allows the one style sheet and no other style.

    assert "kernel: kernels.py:12 in gather" in seen["text"] and "this load has no mask" in seen["text"]
    assert all(fact in seen["text"] for fact in (f"{HOSTILE}, float32[4]", "layers.2", "105 optimizer steps"))
    assert "tensorsan help strides-ignored" in seen["text"]
    view, taken = seen["cells"]
    assert [text for text, _, _ in view[::3]] == [text for text, _, _ in taken[:4]] == ["[0]", "[1]", "[2]", "[3]"]
    assert len({left for _, _, left in view[::3]}) == 1  # A column looks like one.
    assert len({colour for _, colour, _ in taken}) == 4  # Right, outside the view, another element, and untouched.

    assert seen["filters"] == [
        ["all", "strides-ignored", "use-after-free"],
        ["all", f"/{HOSTILE}.py", "kernels.py", "train.py"],
        ["all", "2", "10"],
    ]
    expected = [[1, 2, 3], [2, 3], [3], [], [1, 2, 3], [2], [1], [1, 2, 3], [2, 3]]
    assert seen["filtered"] == [[numbers, numbers] for numbers in expected]


def test_a_browser_without_has_shows_every_finding_and_no_filter(project):
    page = render_html(Report([stale_pointer(), layout_fault(1, rank=2), layout_fault(2, rank=10)]))
    # A selector that no browser knows. The policy would refuse the changed style.
    page = re.sub("<meta http-equiv.*", "", page.replace(":has(", ":unknown("))
    (project / "report.html").write_text(page, encoding="utf-8")
    seen = in_chromium(project)
    assert seen["filters"] == [] and seen["filtered"] == [[[1, 2, 3], [1, 2, 3]]] * 9
