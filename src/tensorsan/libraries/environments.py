"""Finds the folders that make up a Python environment, without running its Python."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tensorsan.libraries.installed import SITE_NAMES
from tensorsan.libraries.packages import read_json, read_text


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or _is_conda(folder)


def _is_conda(folder: Path) -> bool:
    return os.path.isdir(folder / "conda-meta")


def foreign_folders(environment: Path) -> list[Path]:
    """What lies inside a conda environment without being part of it: other environments, downloads, toolchains."""
    if not _is_conda(environment):
        return []
    return [*(environment / name for name in ("envs", "pkgs", "conda-bld")), *environment.glob("*-conda*-linux-*")]


def outside_folders(environment: Path) -> list[Path]:
    """The folders outside an environment from which it also imports."""
    sites = [site for name in SITE_NAMES for site in sorted(environment.glob(f"lib*/python*/{name}"))]
    lines = (line.partition("=") for line in read_text(environment / "pyvenv.cfg").splitlines())
    settings = {key.strip().lower(): value.strip() for key, _, value in lines}
    inherited = []
    if settings.get("include-system-site-packages", "").lower() == "true" and settings.get("home"):
        base = Path(settings["home"]).parent
        for python in sorted({site.parent.name for site in sites}):
            parents = (f"lib/{python}", f"lib64/{python}", f"local/lib/{python}", "lib/python3")
            inherited += [base / parent / name for parent in parents for name in SITE_NAMES]
    return _folders(inherited + [folder for site in sites + _folders(inherited) for folder in _linked_from(site)])


def current_folders() -> list[Path]:
    """Where this Python finds its packages."""
    named = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sites = [Path(entry) for entry in sys.path if os.path.basename(entry) in SITE_NAMES]
    sites = _folders([*sites, Path(sysconfig.get_path("platlib"))])
    prefix = [Path(sys.prefix)] if is_environment(Path(sys.prefix)) else []
    return _folders([*prefix, *sites, *named, *(folder for site in sites for folder in _linked_from(site))])


def _linked_from(site: Path) -> list[Path]:
    """The folders of editable installs and of .pth files."""
    found = []
    for file in sorted(site.glob("*.pth")):
        lines = (line.strip() for line in read_text(file).splitlines())
        found += [site / line for line in lines if line and not re.match(r"#|import\s", line)]
    for file in sorted(site.glob("*.dist-info/direct_url.json")):
        record = read_json(file)
        details = record.get("dir_info")
        if isinstance(details, dict) and details.get("editable") and str(record.get("url")).startswith("file:///"):
            found.append(Path(unquote(urlsplit(str(record["url"])).path)))
    return found


def _folders(candidates: list[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in candidates if os.path.isdir(path)))
