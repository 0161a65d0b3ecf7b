"""Runs the examples of docs/views.md. With UPDATE_DOCS=1, their output is written into the page."""

import contextlib
import doctest
import io
import os
import re
import shlex
from pathlib import Path

from tensorsan.cli.main import main

PAGE = Path(__file__).parents[2] / "docs" / "views.md"


def run_block(language, block, variables):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if language == "console":
            print(command := block.splitlines()[0])
            assert main(shlex.split(command)[2:]) == 0
        for example in doctest.DocTestParser().get_examples(block):
            print(">>>", example.source.rstrip().replace("\n", "\n... "))
            exec(compile(example.source, PAGE.name, "single"), variables)
    return f"```{language}\n{output.getvalue()}```"


def test_the_page_shows_real_output(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    variables = {}
    page = re.sub(
        r"```(console|pycon)\n(.*?)```",
        lambda block: run_block(*block.groups(), variables),
        PAGE.read_text(),
        flags=re.S,
    )
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(page)
    assert "index_put (accumulate)" in page and page == PAGE.read_text()
