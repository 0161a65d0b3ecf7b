"""The manual's links lead somewhere."""

import re
from pathlib import Path

from tensorsan.kinds import KINDS

ROOT = Path(__file__).parents[1]


def test_every_link_has_a_target():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+\.(?:md|svg|png))", page.read_text())
    ]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def test_every_kind_has_a_page():
    assert {page.stem for page in ROOT.glob("docs/kinds/*.md")} == set(KINDS)
