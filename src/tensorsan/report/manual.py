"""The manual's pages, for readers who have no browser and no clone: links become `tensorsan help` commands."""

from __future__ import annotations

import re
from pathlib import Path

from tensorsan.finding import Finding
from tensorsan.kinds import KINDS
from tensorsan.lint.rules import Rule

_PACKAGE = Path(__file__).resolve().parents[1]
# The build copies docs/ into the package. An editable install reads it where it is.
FOLDER = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parents[1] / "docs"

# Code comes first, so that `kernel[grid](x)` is passed over.
_CODE_OR_LINK = re.compile(
    r"^```.*?^```|`[^`]+`|\[(?P<text>(?:[^][`]|`[^`]+`)+)\]\((?!\w+:)(?P<file>[^()#\s]*)#?(?P<anchor>[\w-]*)\)",
    re.M | re.S,
)
_HEADING = re.compile(r"^#+ (.+)$", re.M)


def pages() -> dict[str, Path]:
    """By the name that `tensorsan help` takes."""
    return {path.stem: path for path in sorted(FOLDER.rglob("*.md"))}


def command(topic: str) -> str:
    return f"tensorsan help {topic}"


def topic(finding: Finding) -> str:
    """A saved report's rule may be any text, so it goes into a command only if it has a page."""
    return next((rule.title for rule in Rule if rule.title == finding.rule), finding.kind)


def title(page: Path) -> str:
    return page.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def markdown(page: Path) -> str:
    """Each page or section that it links to is named once, at the first link. A kind's name needs no command."""
    named = set()

    def spell_out(match: re.Match[str]) -> str:
        if not match["text"]:
            return match[0]
        reference = _reference(page, match["file"], match["anchor"])
        if match.string[: match.start()].rstrip().lower().endswith(" see"):
            return reference
        if reference in named or (match["text"].strip("`") in KINDS and not match["anchor"]):
            return match["text"]
        named.add(reference)
        return f"{match['text']} (see {reference})"

    return _CODE_OR_LINK.sub(spell_out, page.read_text(encoding="utf-8"))


def _reference(page: Path, file: str, anchor: str) -> str:
    target = (page.parent / file).resolve() if file else page
    if target.suffix != ".md" or FOLDER not in target.parents or not target.is_file():
        return f"`{file.replace('../', '')}` in tensorsan's source"
    headings = _HEADING.findall(target.read_text(encoding="utf-8"))
    section = next((f'"{heading}"' for heading in headings if _anchor(heading) == anchor), "")
    if target == page:
        return f"{section} on this page"
    return f"{section} in " * bool(section) + f"`{command(target.stem)}`"


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
