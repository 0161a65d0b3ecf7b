"""Data flows one way through the package, and torch's private API is touched in one part of it."""

import ast
import graphlib
import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.glob("tensorsan/**/*.py")
}
# What each part must not import.
UPSTREAM = {
    "kinds": ["tensorsan."],
    "report": [
        "tensorsan.watch",
        "tensorsan.diagnose",
        "tensorsan.events",
        "tensorsan.runner",
        "tensorsan.cli",
        "torch",
    ],
    "diagnose": ["tensorsan.watch", "tensorsan.runner", "tensorsan.cli", "tensorsan.session", "torch"],
    "runner": ["tensorsan.watch", "tensorsan.cli", "torch"],
    "libraries": ["tensorsan.watch", "tensorsan.diagnose", "tensorsan.cli", "torch"],
    "lint": ["tensorsan.watch", "tensorsan.diagnose", "tensorsan.cli", "torch"],
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            submodules = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in submodules)


def test_there_is_no_import_cycle():
    # The package itself only hands out names lazily.
    graph = {name: set(imports(path)) & set(MODULES) - {"tensorsan"} for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_part_imports_what_lies_upstream():
    for name, path in MODULES.items():
        forbidden = tuple(UPSTREAM.get([*name.split("."), ""][1], ()))
        assert [found for found in imports(path) if found.startswith(forbidden)] == [], name


def test_only_watch_touches_torchs_private_names():
    for name, path in MODULES.items():
        used = [ast.unparse(node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)]
        private = [text for text in [*used, *imports(path)] if re.match(r"torch(\.\w+)*\._[A-Za-z]", text)]
        assert name.startswith("tensorsan.watch") or not private, (name, private)
