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
from report_samples import findings, stale_pointer

from tensorsan.finding import Access, Report, Unchecked
from tensorsan.report.html_format import render_html

HOSTILE = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>"
TAGS = """html head meta title style body h1 h2 h3 nav article section footer p pre span mark b code div
dl dt dd ol ul li a figure figcaption svg rect text"""

# A page of the test's own, which looks into the report: the report forbids scripts.
PROBE = """<iframe src="report.html" width="400" onload="look(this.contentWindow)"></iframe><pre></pre><script>
function look(view) {
  const page = view.document, all = query => [...page.querySelectorAll(query)];
  const box = query => page.querySelector(query).getBoundingClientRect();
  const style = view.getComputedStyle(page.body);
  document.querySelector("pre").textContent = JSON.stringify({
    marks: all(".story mark").map(mark => mark.textContent), text: page.body.innerText,
    foreign: all("script, img, link, [src]").length, access: box("rect.access"), storage: box("rect.storage"),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.color, style.backgroundColor].map(colour => +colour.match(/\\d+/)[0]),
  });
}</script>"""


@settings(derandomize=True, max_examples=25, deadline=None)
@given(findings)
def test_no_field_can_add_markup_or_controls(finding):
    seen = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: seen.append(tag)
    page = render_html(Report([finding, finding], [Unchecked(HOSTILE, HOSTILE)]))
    parser.feed(page)
    assert set(seen) <= set(TAGS.split())
    assert seen.count("a") == seen.count("article") == 2
    assert page.replace("\n", "").isprintable()
    assert not re.search(r"https?:|url\(|@import", page)


@pytest.mark.parametrize("dark", [False, True])
def test_in_chromium(project, save, report_command, dark):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("needs Chromium")
    finding = stale_pointer(f"/{HOSTILE}.py")
    finding = replace(finding, access=Access("past the end", 96, 4), culprit=replace(finding.culprit, source=HOSTILE))
    report_command(save(finding, unchecked=[Unchecked("cuda reads", "no guards")]), "--html", "report.html")
    (project / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += f" --blink-settings=preferredColorScheme={int(not dark)}" + " --force-dark-mode" * dark
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={project}/profile", (project / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

    assert seen["marks"] == ["item.contiguous()", "item.data_ptr()", "item", HOSTILE[4:42]]
    assert f"27{HOSTILE}" in seen["text"] and "cuda reads: no guards" in seen["text"]
    assert seen["foreign"] == seen["overflow"] == 0
    assert seen["access"]["width"] > 0 and seen["access"]["left"] == pytest.approx(seen["storage"]["right"], abs=1)
    text, background = seen["colours"]
    assert (text - background if dark else background - text) > 180
