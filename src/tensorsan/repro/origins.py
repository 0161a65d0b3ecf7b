"""Where code comes from, and how a script gets it: by import where it is installed, and by path otherwise."""

from __future__ import annotations

import functools
import os
import re

from tensorsan.libraries.installed import is_installed, is_system, site_of
from tensorsan.repro.code import CTYPES, Call, Code, Module, Shared, dotted, shared


def package_of(path: str) -> Module | None:
    """The installed package or module that a file belongs to."""
    site = site_of(path)
    top = path[len(site) + 1 :].partition("/")[0].partition(".")[0]
    return Module(top) if site and top.isidentifier() else None


def module(name: str, path: str) -> Module:
    """Importing a project's extension by its full name would run the project's packages."""
    if is_installed(path):
        return Module(name)
    return Module(name.rpartition(".")[2], file=os.path.abspath(path))


def library_path(path: str) -> str | Code:
    """An expression for a library's path that works on another machine where it can."""
    package = package_of(path)
    if package and os.path.isfile(os.path.join(site_of(path), package.name, "__init__.py")):
        inside = path.removeprefix(os.path.join(site_of(path), package.name))
        if inside.startswith("/"):
            return Code("{}.__path__[0] + " + _escaped(inside), (package,))
    is_on_search_path = is_system(path) and path.count("/") <= 4
    return os.path.basename(path) if is_on_search_path else path


def _escaped(text: str) -> str:
    return repr(text).replace("{", "{{").replace("}", "}}")


def loader(function: Code, path: str, *more: object) -> Shared:
    where = library_path(path)
    private = f"the library {path}" if where == path and os.path.isabs(path) else ""
    return shared("lib", Call(function, (where, *more)), private, path)


def ctypes_library(path: str, is_global: bool = False, loader_class: str = "CDLL") -> Shared:
    return loader(dotted(CTYPES, loader_class), path, *([dotted(CTYPES, "RTLD_GLOBAL")] if is_global else []))


@functools.cache
def version(name: str, search_path: tuple[str, ...]) -> str:
    """Such as "torchvision 0.21.0", for the distribution that installed a module; or nothing."""
    from importlib import metadata

    top = name.partition(".")[0]
    owns = re.compile(rf"^{re.escape(top)}[/.]", re.MULTILINE)
    for distribution in metadata.distributions(path=list(search_path)):
        if owns.search(distribution.read_text("RECORD") or ""):
            return re.sub(r"[^\w .+!-]", "", f"{distribution.metadata['Name']} {distribution.version}")
    return ""
