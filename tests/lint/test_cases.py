"""Mistakes and look-alikes. In cases/, `===` starts a case, and a comment names the rule expected on its line."""

import ast
import itertools
import re
from pathlib import Path

import pytest

from tensorsan.lint.files import check_file
from tensorsan.lint.rules import Rule

MARK = re.compile(rf"(?:#|//) ((?:note: )?(?:{'|'.join(rule.title for rule in Rule)}))$")


def cases():
    for file in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        prelude, *parts = re.split(r"^=== ", file.read_text(), flags=re.M)
        for part in parts:
            title, _, code = part.partition("\n")
            suffix = ".py" if file.stem.startswith("python") else ".cu"
            yield pytest.param(suffix, title, prelude + code, id=f"{file.stem}: {title}")


def marks(source):
    return sorted((found.culprit.line, "note: " * (found.severity == "note") + found.rule) for found in source.findings)


@pytest.mark.parametrize(("suffix", "title", "code"), list(cases()))
def test_case(tmp_path, suffix, title, code):
    expected = [(at, mark[1]) for at, line in enumerate(code.splitlines(), 1) if (mark := MARK.search(line))]
    assert bool(expected) != title.startswith(("legal", "missed"))
    file = tmp_path / f"case{suffix}"
    file.write_text(code)
    source = check_file(file)
    assert marks(source) == expected
    assert not source.unchecked


SUGGESTIVE = ["token_ids", "mask", "logits", "x", "loader", "out", "grad_input", "indices", "bench", "logger", "Node"]


def own_names(suffix, code):
    """Of variables, parameters and functions, unless they are spelt as something else in the case is."""
    if suffix != ".py":
        declared = re.findall(r"(?:Tensor|auto|float|int|int64_t)[ *&]+(\w+) *[=,);]", code)
        return {name for name in declared if not re.search(rf"(\.|->|::){name}\b|\b{name}(::|\()", code)}
    nodes = list(ast.walk(ast.parse(code)))
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    fixed = {getattr(node, "attr", None) for node in nodes} | {n.arg for n in nodes if isinstance(n, ast.keyword)}
    fixed |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    return own - fixed - {"self", "cls", "_", "__init__", "f", "r", "b"}


@pytest.mark.parametrize("shift", range(4))
def test_renaming_changes_no_verdict(tmp_path, shift):
    for case in cases():
        suffix, _, code = case.values
        file = tmp_path / f"case{suffix}"
        file.write_text(code)
        expected, own = marks(check_file(file)), sorted(own_names(suffix, code))
        offers = [name for name in SUGGESTIVE[3 * shift :] if not re.search(rf"\b{name}\b", code)]
        names = dict(zip(own, itertools.chain(offers, (f"v{n}_" for n in itertools.count())), strict=False))
        file.write_text(renamed := re.sub(r"\w+", lambda word, names=names: names.get(word[0], word[0]), code))
        assert marks(check_file(file)) == expected, renamed
